"""Writing a file so that it appears whole or not at all."""

import os
from pathlib import Path


def write_whole(path: str | os.PathLike[str], content: bytes) -> None:
    """As with a plain write, a link is followed and an existing file keeps its permissions."""
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".anabranch.{os.urandom(6).hex()}.partial")
    try:
        with partial.open("xb") as file:
            if target.is_file():
                partial.chmod(target.stat().st_mode & 0o777)
            file.write(content)
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        partial.unlink(missing_ok=True)
