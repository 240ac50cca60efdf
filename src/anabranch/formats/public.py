"""Reading and writing other systems' files."""

from anabranch.formats.exporting import export
from anabranch.formats.loading import load

__all__ = ["export", "load"]
