"""Reading and writing other systems' files."""

from anabranch.formats.loading import load

__all__ = ["load"]
