"""Reading NumPy's .npy and .npz files, without ever unpickling or trusting a declared size."""

import math
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

MAX_ARRAY_BYTES = 2 * 10**9
_DAMAGE = (ValueError, EOFError, SyntaxError, tokenize.TokenError, zipfile.BadZipFile, zlib.error)


class _Refusal(Exception):
    """An array that is intact, but that we will not load."""


def is_array_file(path: Path) -> bool:
    """Whether the file's name says that it holds NumPy arrays."""
    return path.suffix.lower() in (".npy", ".npz")


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """The arrays of an .npz file by name, or that of an .npy file under the name ""."""
    if path.stat().st_size == 0:
        raise ValueError(f"{path} is empty")
    try:
        if path.suffix.lower() == ".npy":
            with path.open("rb") as file:
                return {"": _read(file, MAX_ARRAY_BYTES)}
        arrays = {}
        with zipfile.ZipFile(path) as archive:
            for member in archive.namelist():
                with archive.open(member) as file:
                    room = MAX_ARRAY_BYTES - sum(map(_bytes_needed, arrays.values()))
                    arrays[member.removesuffix(".npy")] = _read(file, room)
    except _Refusal as refusal:
        raise ValueError(f"{path} {refusal}") from None
    except _DAMAGE:
        raise ValueError(f"{path} is cut short, damaged or not a {path.suffix} file") from None
    if not arrays:
        raise ValueError(f"{path} holds no arrays")
    return arrays


def _bytes_needed(array: np.ndarray) -> int:
    return array.size * max(array.itemsize, 8)  # Numbers become float64.


def _read(file: IO[bytes], room: int) -> np.ndarray:
    first_version = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(
        file
    )
    if dtype.hasobject:
        raise _Refusal("holds pickled objects, which are never loaded; save arrays of numbers")
    if math.prod(shape) * max(dtype.itemsize, 8) > room:
        raise _Refusal(
            f"holds an array of shape {shape}, which takes it over the limit of "
            f"{MAX_ARRAY_BYTES // 8:,} numbers; save a subset"
        )
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def finite_numbers(where: str, array: np.ndarray) -> np.ndarray:
    """The array in float64, or a `ValueError` naming its first bad entry, counted from 1."""
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{where} must hold real numbers, got {array.dtype}")
    if array.size == 0:
        raise ValueError(f"{where} is empty: its shape is {array.shape}")
    values = np.atleast_1d(array).astype(float, copy=False)
    finite = np.isfinite(values).reshape(len(values), -1)
    if not finite.all():
        row, column = np.unravel_index(finite.argmin(), finite.shape)
        cell = f"row {row + 1}" + (f", column {column + 1}" if values.ndim > 1 else "")
        raise ValueError(f"{where}, {cell}: {values.flat[finite.argmin()]} is not a finite number")
    return values
