"""Reading other systems' models."""
