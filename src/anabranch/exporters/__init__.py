"""Writing programs in other systems' formats."""
