"""Do the time per point and the peak memory of a streamed sweep stay flat as it grows?

Each size runs in a process of its own, on 10⁵ distinct eigenvalues with one layer, in float64.

    python benchmarks/streaming.py [--points 1e8] [--all-fields] [--folder DIR]
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import xarray as xr
from timing import machine

import sdrm

CHECKED = 50


class Run(NamedTuple):
    points: int
    seconds_per_point: float
    peak_bytes: int
    error: float


def stream(points: float, all_fields: bool, folder: str | None) -> Run:
    jax.config.update("jax_enable_x64", True)
    k = np.arange(1, 10**5 + 1.0)
    task = sdrm.Task.from_spectrum(k**-1.5, k**-2.2, noise=0.01)
    axes = {
        "width": np.geomspace(10, 1e6, round(points / 10**4)),
        "samples": np.geomspace(11, 1e6, 100),
        "ridge": np.geomspace(1e-9, 1, 100),
    }
    times = []
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        grid = sdrm.sweep(
            task,
            features=[sdrm.GaussianLayer(1)],
            fields=None if all_fields else ["test_error"],
            chunk=min(10**6, int(points) // 10),
            store=Path(scratch, "grid.zarr"),
            progress=lambda *_: times.append(time.perf_counter()),
            **axes,
        )
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        rng = np.random.default_rng(0)
        picks = [{name: rng.choice(axis) for name, axis in axes.items()} for _ in range(CHECKED)]
        stored = xr.concat([grid.test_error.sel(pick).load() for pick in picks], "point")
    layers = [sdrm.GaussianLayer(stored.width.values)]
    direct = sdrm.predict(task, stored.samples.values, stored.ridge.values, layers, method="direct")
    # The first chunk includes compilation; the last has no successor to compute while it is saved.
    per_chunk = (times[-2] - times[1]) / (len(times) - 3)
    return Run(
        grid.status.size,
        per_chunk * (len(times) - 1) / grid.status.size,
        peak * (1 if sys.platform == "darwin" else 1024),
        float(np.abs(stored.values / direct.test_error - 1).max()),
    )


def main(points: float = 1e8, all_fields: bool = False, folder: str | None = None) -> None:
    runs = []
    for size in (points / 10, points):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            runs.append(run := process.submit(stream, size, all_fields, folder).result())
        print(
            f"{run.points:>13,} points: {run.seconds_per_point * 1e9:.0f} ns each, peak memory "
            f"{run.peak_bytes / 1e6:,.0f} MB, within {run.error:.1e} of direct sums"
        )
    small, large = runs
    print(
        f"ten times the points: {large.seconds_per_point / small.seconds_per_point:.2f} times the "
        f"time per point, {large.peak_bytes / small.peak_bytes:.2f} times the peak memory"
    )
    print(machine())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--points", type=float, default=1e8, help="the larger size, 1e6 or more")
    parser.add_argument("--all-fields", action="store_true", help="store 129 bytes a point, not 9")
    parser.add_argument("--folder", help="where the stores are written, and then removed")
    main(**vars(parser.parse_args()))
