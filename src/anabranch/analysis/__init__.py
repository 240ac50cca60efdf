"""Facts about programs that passes and back ends share."""
