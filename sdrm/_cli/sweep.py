"""`sdrm sweep`: a grid of any size, streamed to a store that can be resumed."""

import math
import sys
from pathlib import Path
from typing import Annotated

import typer

from sdrm._cli.model.options import ModelOptions
from sdrm._cli.options import option, with_option_groups
from sdrm._cli.output import progress, say
from sdrm._files.reading import reading

_HOSTS = "Several hosts"


@with_option_groups
def sweep(
    model: ModelOptions,
    store: Annotated[
        Path,
        option("--store", "-o", help="The Zarr folder to fill.", panel="Output", metavar="FOLDER"),
    ],
    fields: Annotated[
        str | None,
        option(
            "--fields",
            help="The fields to keep, as in test_error,bias. By default, all.",
            panel="Output",
            metavar="NAMES",
        ),
    ] = None,
    reduce: Annotated[
        list[str] | None,
        option(
            "--reduce",
            help="Remove an axis, as in ridge=best. HOW is best, min, max or mean; repeatable.",
            panel="Output",
            metavar="AXIS=HOW",
        ),
    ] = None,
    overwrite: Annotated[
        bool, option("--overwrite", help="Replace the sweep in the store.", panel="Output")
    ] = False,
    chunk: Annotated[
        int, typer.Option(help="The most points to hold at once.", min=1, rich_help_panel="Output")
    ] = 2**20,
    coordinator: Annotated[
        str | None,
        option("--coordinator", help="Where process 0 listens.", panel=_HOSTS, metavar="HOST:PORT"),
    ] = None,
    processes: Annotated[
        int | None, option("--processes", help="How many processes run the sweep.", panel=_HOSTS)
    ] = None,
    process_id: Annotated[
        int | None, option("--process-id", help="Which one this is, from 0.", panel=_HOSTS)
    ] = None,
) -> None:
    """Compute a grid of any size into a Zarr store. Run it again to resume.

    Every RANGE with several values becomes an axis. A RANGE is a number, a list such as
    `16,32,64`, `START:STOP[:COUNT]` for log-spaced values, or `START:STOP:COUNT:lin`. For example:

    `sdrm sweep --capacity 1.5 --source 0.5 --samples 10:1e6:100 --width 10:1e6:100 --ridge
    1e-9:1:100 -o grid.zarr`
    """
    _join(coordinator, processes, process_id)
    from sdrm._cli.model.problem import problem_of

    reductions = {axis: how for axis, _, how in (text.partition("=") for text in reduce or ())}
    problem = problem_of(model)
    with progress("Sweeping") as advance:
        reports = []

        def report(done: int, total: int) -> None:
            if not reports and done:
                say(f"Resuming with {done:,} of {total:,} chunks done.", file=sys.stderr)
            reports[:] = [done]
            advance(done, total)

        result = problem.sweep(
            fields=fields and [name.strip() for name in fields.split(",")],
            reduce=reductions,
            chunk=chunk,
            store=store,
            overwrite=overwrite,
            progress=report,
            **({"trials": model.trials, "key": model.seed} if model.simulate else {}),
        )
    if not process_id:
        sizes = result["status"].sizes
        axes = " × ".join(f"{name} ({size:,})" for name, size in sizes.items()) or "no axes"
        say(*reading().report, *problem.summary)
        say(f"{store} holds {math.prod(sizes.values()):,} points: {axes}.")
        say(f"Fields: {', '.join(map(str, result.data_vars))}.")
        say(f"Open it with xarray.open_zarr({str(store)!r}).")


def _join(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Connect to the other processes, if there are any. It must precede all work in JAX."""
    import jax

    if coordinator is None and processes is None and process_id is None:
        return
    if coordinator is None or processes is None or process_id is None:
        raise ValueError("give --coordinator, --processes and --process-id together")
    if not 0 <= process_id < processes:
        raise ValueError(f"--process-id must be from 0 to {processes - 1}, got {process_id}")
    if not coordinator.rpartition(":")[2].isdecimal() or ":" not in coordinator:
        raise ValueError(f"--coordinator must be HOST:PORT, got {coordinator!r}")
    # This service would swallow SIGTERM. A sweep needs no notice, since its store is always whole.
    jax.config.update("jax_enable_preemption_service", False)
    # By default JAX would probe for a cluster, and listen on every interface.
    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator,
    )
