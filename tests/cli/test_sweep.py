"""`sdrm sweep` in real processes: on four devices of two hosts, killed and resumed."""

import contextlib
import ipaddress
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest
import xarray as xr

THEORY = "sweep flat.csv --noise 0.25 --samples 10:1e4:7 --ridge 1e-3:1:5 --fields test_error,bias"
SIMULATION = (
    "sweep --capacity 1.5,2,2.5 --source 0.5 --dim 12 --noise 0.1 --samples 8 --ridge 0.01,0.1 "
    "--simulate --trials 3 --seed 5 --fields gcv"
)
# One process runs several commands, since starting JAX costs more than they do.
RUN_EACH = """
import sys
from sdrm._cli.app import main
from sdrm._sweep import theory
theory._FEW_POINTS = 0  # so that even these small sweeps are split among the devices
sys.exit(any(main(command.split()) for command in sys.argv[1:]))
"""


@pytest.fixture(autouse=True)
def spectrum(run):
    Path("flat.csv").write_text("eigenvalue,multiplicity\n1,100\n")


@contextlib.contextmanager
def started(*commands, devices):
    cache = jax.config.values["jax_compilation_cache_dir"]
    settings = {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_COMPILATION_CACHE_DIR": cache}
    environment = os.environ | settings | {"JAX_PLATFORMS": "cpu"}
    with subprocess.Popen([sys.executable, "-c", RUN_EACH, *commands], env=environment) as process:
        try:
            yield process
        finally:
            process.kill()


def assert_same_as_one_device(run, command, store):
    assert run(*command.split(), "-o", f"alone-{store}").status == 0
    alone, other = (xr.open_zarr(s).drop_vars("chunks_done") for s in (f"alone-{store}", store))
    assert not alone.status.any()
    xr.testing.assert_allclose(other, alone, rtol=1e-12, atol=0)


def hosts():
    """The options of two processes, if they can meet on loopback, and otherwise of one."""
    # The processes exchange results at the address of the host's name.
    try:
        addresses = {entry[4][0] for entry in socket.getaddrinfo(socket.gethostname(), None)}
    except socket.gaierror:
        addresses = set()
    if not addresses or not all(ipaddress.ip_address(a).is_loopback for a in addresses):
        return [""]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return [f"--coordinator 127.0.0.1:{port} --processes 2 --process-id {i}" for i in (0, 1)]


def test_four_devices_agree_with_one_and_a_terminated_sweep_resumes(run):
    long, joining = f"{THEORY} --noise 0.1:1:20 --chunk 20", hosts()
    with contextlib.ExitStack() as stack:
        processes = []
        for options in joining:
            commands = [f"{SIMULATION} -o fits.zarr {options}", f"{long} -o long.zarr"]
            processes.append(stack.enter_context(started(*commands, devices=4 // len(joining))))
        # This file appears in the middle of the third chunk's writes.
        while not Path("long.zarr/bias/c/1/0/0").exists():
            assert all(process.poll() is None for process in processes)
            time.sleep(0.002)
        writer = processes[0]
        writer.send_signal(signal.SIGSTOP)
        intruder = run(*long.split(), "-o", "long.zarr", "--overwrite")
        assert "being written by another sweep" in intruder.refusal
        writer.terminate()
        writer.send_signal(signal.SIGCONT)
        assert writer.wait(60) == -signal.SIGTERM
    killed = xr.open_zarr("long.zarr").load()
    done = int(killed.chunks_done)
    assert 2 <= done < 40
    assert np.isfinite(killed.test_error[: done // 2]).all()
    assert (killed.status[done // 2 + 1 :] == -1).all()

    resumed = run(*long.split(), "-o", "long.zarr")
    # The signal may fall between a chunk's last write and its counting.
    assert any(f"Resuming with {count} of 40 chunks" in resumed.err for count in (done, done + 1))
    assert "700 points" in resumed.out
    assert_same_as_one_device(run, long, "long.zarr")
    assert_same_as_one_device(run, SIMULATION, "fits.zarr")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "--store"),
        ("-o flat.csv --overwrite", "is not a sweep's store"),
        ("-o a.zarr --reduce ridge", "one of best"),
        ("-o a.zarr --processes 2", "together"),
        ("-o a.zarr --coordinator 127.0.0.1 --processes 2 --process-id 0", "HOST:PORT"),
    ],
)
def test_a_bad_request_gets_one_line_and_writes_nothing(run, options, message):
    assert message in run(*THEORY.split(), *options.split()).refusal
    assert os.listdir() == ["flat.csv"]


def test_two_processes_finish_cleanly_and_agree_with_one(run):
    with contextlib.ExitStack() as stack:
        commands = [f"{THEORY} --chunk 20 -o grid.zarr {options}" for options in hosts()]
        processes = [stack.enter_context(started(command, devices=1)) for command in commands]
        assert [process.wait(600) for process in processes] == [0] * len(commands)
    assert_same_as_one_device(run, THEORY, "grid.zarr")
