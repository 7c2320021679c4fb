"""The Zarr store of a sweep. docs/sweeps.md specifies format 1, which every release must read."""

import math
import shutil
import tempfile
import warnings
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from sdrm._sweep.layout import Layout
from sdrm._sweep.record import Record

FORMAT_VERSION = 1
UNFINISHED = -1


class Store:
    """A store that is filled chunk by chunk, in order.

    Zarr replaces each file atomically, and `chunks_done` rises only after a chunk's last file, so
    a kill at any moment leaves every counted chunk whole.
    """

    def __init__(self, path: Path) -> None:
        group = zarr.open_group(path, mode="r+", use_consolidated=False)
        self._arrays = {
            name: array.with_config({"write_empty_chunks": True}) for name, array in group.arrays()
        }
        status = self._arrays["status"]
        dims: list[str] = list(getattr(status.metadata, "dimension_names", None) or ())
        shape, chunk = (dict(zip(dims, n, strict=True)) for n in (status.shape, status.chunks))
        self.layout = Layout(shape, chunk)
        self.done = int(np.asarray(self._arrays["chunks_done"][()]))
        for leftover in path.rglob("*.partial"):
            leftover.unlink()

    def write(self, index: int, fields: Mapping[str, np.ndarray]) -> None:
        """Write the next chunk. The status goes last, so it never vouches for absent values."""
        region = tuple(self.layout.region(index).values())
        for name in sorted(fields, key=lambda name: name == "status"):
            self._arrays[name][region] = fields[name]
        self._arrays["chunks_done"][()] = self.done = index + 1


def open_store(
    path: Path, record: Record, layout: Layout, dtypes: Mapping[str, np.dtype], overwrite: bool
) -> Store:
    """The store of this very sweep, resumed if it exists and otherwise created."""
    try:
        if path.exists() and not (path.is_dir() and not any(path.iterdir())):
            group = _existing(path)
            if not overwrite:
                _require_same(path, group, record)
                return Store(path)
        _create(path.resolve(), record, layout, dtypes)
        return Store(path)
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror or error}") from None


def read_store(path: Path) -> xr.Dataset:
    """The store's contents, which load when they are used."""
    return xr.open_zarr(path, chunks=None)


def _existing(path: Path) -> zarr.Group:
    try:
        group = zarr.open_group(path, mode="r", use_consolidated=False)
        if "sdrm_format" in group.attrs:
            return group
    except (FileNotFoundError, NotADirectoryError, ValueError):
        pass
    raise ValueError(f"{path} exists and is not a sweep's store; choose another name")


def _require_same(path: Path, group: zarr.Group, record: Record) -> None:
    attrs: dict[str, Any] = dict(group.attrs)
    if attrs["sdrm_format"] != FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {attrs['sdrm_format']}, from sdrm {attrs.get('sdrm_version')}; "
            "upgrade sdrm to resume it"
        )
    stored = Record(
        attrs["sweep"],
        {name: np.asarray(array[...]) for name, array in group.arrays() if name in record.coords},
        *(
            {name: np.asarray(array[...]) for name, array in group.require_group(part).arrays()}
            for part in ("reduced", "model")
        ),
    )
    if difference := record.difference(stored):
        raise ValueError(
            f"{path} holds a different sweep (it differs in {difference}); choose another store, "
            "or ask to overwrite this one"
        )


def _create(path: Path, record: Record, layout: Layout, dtypes: Mapping[str, np.dtype]) -> None:
    needed = math.prod(layout.shape.values()) * sum(dtype.itemsize for dtype in dtypes.values())
    free = shutil.disk_usage(path.parent).free
    if needed > free:
        raise ValueError(
            f"this sweep takes up to {needed / 1e9:.3g} GB, and {path.parent} has "
            f"{free / 1e9:.3g} GB free; keep fewer fields, or reduce over an axis"
        )
    # The store takes its name only when it is whole; one that it replaces leaves with the folder.
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".sdrm-") as folder:
        draft = Path(folder, "new")
        _write_skeleton(draft, record, layout, dtypes)
        if path.exists():
            path.rename(Path(folder, "old"))
        draft.rename(path)


def _write_skeleton(
    path: Path, record: Record, layout: Layout, dtypes: Mapping[str, np.dtype]
) -> None:
    scalars = [name for name, values in record.coords.items() if not values.ndim]
    group = zarr.create_group(
        path,
        zarr_format=3,
        attributes={
            **attributes(record),
            "sdrm_format": FORMAT_VERSION,
            "chunks": layout.total,
            "coordinates": " ".join([*scalars, "chunks_done"]),
        },
    )
    for name, values in {**record.coords, "chunks_done": np.array(0)}.items():
        group.create_array(name, data=values, dimension_names=[name] * values.ndim)
    for part, vectors in {"reduced": record.reduced, "model": record.model}.items():
        subgroup = group.create_group(part)
        for name, values in vectors.items():
            subgroup.create_array(name, data=values, dimension_names=[f"{name}_index"])
    for name, dtype in dtypes.items():
        group.create_array(
            name,
            shape=tuple(layout.shape.values()),
            chunks=tuple(layout.chunk.values()),
            dtype=dtype,
            fill_value={"f": np.nan, "i": UNFINISHED, "b": False}[dtype.kind],
            compressors=[BloscCodec(cname="lz4", clevel=1), Crc32cCodec()],
            dimension_names=list(layout.shape),
        )
    with warnings.catch_warnings():
        # xarray expects this index, which Zarr 3 has yet to standardize; readers may ignore it.
        warnings.filterwarnings("ignore", "Consolidated metadata")
        zarr.consolidate_metadata(path)


def attributes(record: Record) -> dict[str, Any]:
    """What a result says about its origin, whether it is stored or in memory."""
    return {"sdrm_version": version("sdrm"), "sweep": record.description}
