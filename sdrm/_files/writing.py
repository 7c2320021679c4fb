"""Writing a file whole or not at all."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path


def check_writable(path: Path) -> None:
    """Raise a `ValueError` now if writing the file would fail later."""
    if path.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder")
    if path.exists() and not os.access(path, os.W_OK):
        raise ValueError(f"cannot write {path}: it is read-only")
    try:
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror}: {path.parent}") from None


@contextlib.contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a name to write a file or folder under, which becomes `path` only on success."""
    path = path.resolve()
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".sdrm-") as folder:
        draft = Path(folder, path.name)
        yield draft
        draft.replace(path)
