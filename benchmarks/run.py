"""Every speed figure of the theory, the simulator and sweeps, on whatever device JAX finds.

python benchmarks/run.py
"""

import subprocess
import sys
from pathlib import Path

SCRIPTS = (
    "learning_curves",
    "large_work",
    "compile_waits",
    "first_call",
    "simulation",
    "streaming",
    "first_fits",
    "training_time",
    "practice",
)

if __name__ == "__main__":
    for script in SCRIPTS:
        print(f"\n== {script} ==", flush=True)
        # A process each, so that one's peak memory and compiled code do not reach the next.
        subprocess.run([sys.executable, Path(__file__).with_name(f"{script}.py")], check=True)
