"""The array functions of the Array API standard, and a few more."""

__all__: list[str] = []
