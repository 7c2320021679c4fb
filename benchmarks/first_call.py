"""How long does a new process wait for its first curve, with no compilation cache?

python benchmarks/first_call.py
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

SETUP = """
import time, jax, numpy as np
jax.config.update("jax_enable_x64", True)
k, samples = np.arange(1.0, 1001), np.geomspace(10, 1e4, 100)
{imports}
start = time.perf_counter()
jax.block_until_ready({call})
print(time.perf_counter() - start)
"""
PREDICT = "predict({}, samples, 1e-6, [GaussianLayer(300)])"
IMPORTS = "from sdrm import GaussianLayer, Task, predict"
PROGRAMS = {
    "vmapped optimistix Newton": (
        "from baselines import optimistix_newton",
        "optimistix_newton(k**-1.5, k**-2.2, 0.01, samples, 300.0, 1e-6)",
    ),
    "predict, the same 1,000 eigenvalues": (
        IMPORTS,
        PREDICT.format("Task.from_spectrum(k**-1.5, k**-2.2, noise=0.01)"),
    ),
    "predict, an infinite power law": (
        IMPORTS,
        PREDICT.format("Task.power_law(1.5, 0.4, noise=0.01)"),
    ),
}


def run(*arguments):
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    start = time.perf_counter()
    output = subprocess.check_output(
        [sys.executable, *arguments], cwd=Path(__file__).parent, env=environment
    )
    return time.perf_counter() - start, output


def main() -> None:
    baseline = None
    for name, (imports, call) in PROGRAMS.items():
        runs = [run("-c", SETUP.format(imports=imports, call=call)) for _ in range(3)]
        whole = statistics.median(seconds for seconds, _ in runs)
        inner = statistics.median(float(output) for _, output in runs)
        baseline = baseline or (whole, inner)
        print(
            f"{name}: {whole:.2f} s from launch ({whole / baseline[0]:.2f} times), "
            f"{inner:.2f} s after imports ({inner / baseline[1]:.2f} times)"
        )
    print(f"sdrm --help: {run('-m', 'sdrm', '--help')[0]:.2f} s")


if __name__ == "__main__":
    main()
