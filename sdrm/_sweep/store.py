"""The Zarr store of a sweep. docs/sweeps.md specifies format 1, which every release must read."""

import contextlib
import json
import math
import os
import shutil
import tempfile
import warnings
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import filelock
import numpy as np
import xarray as xr
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.storage import LocalStore

from sdrm._sweep.layout import Layout
from sdrm._sweep.record import Record, attributes

FORMAT_VERSION = 1
UNFINISHED = -1
# What Zarr and its codecs raise for a file that is absent, cut short or altered.
_DAMAGE = (ValueError, RuntimeError, LookupError, TypeError, AttributeError, ArithmeticError)
_FOLDERS = ("chunks_done", "status", "model", "reduced")


class Store:
    """A store whose `pending` chunks, those not yet computed or since damaged, are filled in order.

    Zarr replaces each file atomically, and `chunks_done` rises only after a chunk's last file, so
    a kill at any moment leaves every counted chunk whole.
    """

    def __init__(self, path: Path, names: Collection[str]) -> None:
        group = zarr.open_group(path, mode="r+", use_consolidated=False)
        self._path = path
        self._fields = {name: _writable(group, name) for name in names}
        self._done = _writable(group, "chunks_done")
        status = self._fields["status"]
        dims: list[str] = list(getattr(status.metadata, "dimension_names", None) or ())
        shape, chunk = (dict(zip(dims, n, strict=True)) for n in (status.shape, status.chunks))
        self.layout = Layout(shape, chunk)
        for leftover in path.rglob("*.partial"):
            leftover.unlink()

        # The counter has no checksum, so the chunks themselves decide.
        total, counted = self.layout.total, None
        self.pending = deque(index for index in range(total) if not self._is_whole(index))
        with contextlib.suppress(*_DAMAGE):
            counted = int(np.asarray(self._done[()]))
        if counted != (self.pending[0] if self.pending else total):
            (path / "chunks_done" / "c").unlink(missing_ok=True)
            self._count()
        if counted and counted <= total and (damaged := [i for i in self.pending if i < counted]):
            warnings.warn(
                f"{path}: {len(damaged):,} of its chunks are missing or damaged, and will be "
                "computed again",
                stacklevel=1,
            )

    def write(self, fields: Mapping[str, np.ndarray]) -> None:
        """Write the next chunk. The status goes last, so it never vouches for absent values."""
        index = self.pending.popleft()
        for file in self._files(index):
            file.unlink(missing_ok=True)  # Zarr may read a chunk before it replaces it.
        for name in sorted(fields, key=lambda name: name == "status"):
            self._fields[name][tuple(self.layout.region(index).values())] = fields[name]
        self._count()

    def _count(self) -> None:
        self._done[()] = self.pending[0] if self.pending else self.layout.total

    def _files(self, index: int) -> list[Path]:
        key = Path("c", *map(str, self.layout.corner(index)))
        return [self._path / name / key for name in self._fields]

    def _is_whole(self, index: int) -> bool:
        if not all(file.is_file() for file in self._files(index)):
            return False
        try:
            for array in self._fields.values():
                array[tuple(self.layout.region(index).values())]  # Reading checks the CRC.
        except _DAMAGE:
            return False
        return True


def _writable(group: zarr.Group, name: str) -> zarr.Array:
    array = group[name]
    assert isinstance(array, zarr.Array)
    return array.with_config({"write_empty_chunks": True})


@contextlib.contextmanager
def open_store(
    path: Path, record: Record, layout: Layout, dtypes: Mapping[str, np.dtype], overwrite: bool
) -> Iterator[Store]:
    """The store of this very sweep, resumed or created, and closed to other writers meanwhile."""
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(_locked(path))
            taken = path.exists() and not (path.is_dir() and not any(path.iterdir()))
            if taken and not _is_ours(path):
                raise ValueError(f"{path} exists and is not a sweep's store; choose another name")
            if overwrite or not taken:
                _create(path.resolve(), record, layout, dtypes)
            else:
                _require_same(path, record, layout, dtypes)
            store = Store(path, dtypes)
        except OSError as error:
            raise ValueError(f"cannot write {path}: {error.strerror or error}") from None
        yield store


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Hold the system's lock, which dies with its process, on a file beside the store."""
    folder, name = os.path.split(path.resolve())
    if not os.access(folder, os.W_OK):  # Then nothing can replace the store either.
        yield
        return
    lock = filelock.FileLock(Path(folder, f".{name}.lock"), timeout=0)
    try:
        lock.acquire()
        if not os.path.exists(lock.lock_file):  # Its last holder deleted it as we opened it.
            lock.release()
            lock.acquire()
    except filelock.Timeout:
        raise ValueError(
            f"{path} is being written by another sweep; wait for it, or choose another store"
        ) from None
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            os.unlink(lock.lock_file)
        lock.release()


def read_store(path: Path) -> xr.Dataset:
    """The store's contents, which load when they are used."""
    # Given a name, xarray would read "a::b" in it as a chain of protocols.
    return xr.open_zarr(LocalStore(path, read_only=True), chunks=None)


def _is_ours(path: Path) -> bool:
    """Whether it is a sweep's store, by its folders or, if some are lost, by its root."""
    if all((path / folder).is_dir() for folder in _FOLDERS):
        return True
    root = path / "zarr.json"
    return root.is_file() and b'"sdrm_format"' in root.read_bytes()


def _require_same(
    path: Path, record: Record, layout: Layout, dtypes: Mapping[str, np.dtype]
) -> None:
    advice = "; choose another store, or ask to overwrite this one"
    try:
        group = zarr.open_group(path, mode="r", use_consolidated=False)
        if (format := group.attrs["sdrm_format"]) != FORMAT_VERSION:
            version = group.attrs.get("sdrm_version")
            refusal = f"{path} has format {format}, from sdrm {version}; upgrade sdrm to resume it"
        elif difference := record.difference(_stored_record(group, record.coords)):
            refusal = f"{path} holds a different sweep (it differs in {difference}){advice}"
        else:
            return _require_intact(path, group, record, layout, dtypes)
    except (*_DAMAGE, FileNotFoundError):
        refusal = f"the description of the sweep in {path} is damaged; ask to overwrite it"
    raise ValueError(refusal)


def _stored_record(group: zarr.Group, axes: Collection[str]) -> Record:
    coords = {name: np.asarray(array[...]) for name, array in group.arrays() if name in axes}
    vectors = [
        {name: np.asarray(array[...]) for name, array in group.require_group(part).arrays()}
        for part in ("reduced", "model")
    ]
    return Record(str(group.attrs["sweep"]), coords, *vectors)


def _require_intact(
    path: Path, group: zarr.Group, record: Record, layout: Layout, dtypes: Mapping[str, np.dtype]
) -> None:
    """No metadata has a checksum, but the root holds a copy of the rest to check it against."""
    chunk = dict(zip(layout.shape, _writable(group, "status").chunks, strict=True))
    expected = _attributes(record, Layout(layout.shape, chunk))
    if json.loads((path / "zarr.json").read_bytes()).get("consolidated_metadata") is None:
        _consolidate(path)
    own, copies = (
        [
            (
                array.shape,
                array.chunks,
                array.dtype,
                array.metadata.to_dict().get("dimension_names"),
            )
            for array in (
                _writable(each, name) for name in (*dtypes, *record.coords, "chunks_done")
            )
        ]
        for each in (group, zarr.open_consolidated(path, mode="r"))
    )
    # Single values may have been given in another order.
    if own != copies or any(
        {*str(group.attrs[name]).split()} != {*str(expected[name]).split()}
        for name in ("chunks", "coordinates")
    ):
        raise ValueError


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


def _attributes(record: Record, layout: Layout) -> dict[str, str | int]:
    scalars = [name for name, values in record.coords.items() if not values.ndim]
    return {
        **attributes(record),
        "sdrm_format": FORMAT_VERSION,
        "chunks": layout.total,
        "coordinates": " ".join([*scalars, "chunks_done"]),
    }


def _write_skeleton(
    path: Path, record: Record, layout: Layout, dtypes: Mapping[str, np.dtype]
) -> None:
    group = zarr.create_group(path, zarr_format=3, attributes=_attributes(record, layout))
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
    _consolidate(path)


def _consolidate(path: Path) -> None:
    with warnings.catch_warnings():
        # xarray expects this index, which Zarr 3 has yet to standardize; readers may ignore it.
        warnings.filterwarnings("ignore", "Consolidated metadata")
        zarr.consolidate_metadata(path)
