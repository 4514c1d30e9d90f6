"""Train the two shipped offloading policies again and put them in the package. It resumes if interrupted.

Usage: python benchmarks/offload_train_shipped.py WORKING_FOLDER
"""

import sys
from pathlib import Path

from pace_algos import save_policy, train
from pace_algos.runs.shipped import SHIPPED_FOLDER

# Server counts and frequencies keep their default ranges, so that all beyond them is a test of generalisation.
WIDE_RANGES = {"load": (0.2, 1.4), "burstiness": (1, 2), "bandwidth": (3e6, 30e6), "cloud_delay": (0, 1.0)}
RUNS = {"MEC-Offload-MO-v0": {"steps": 16_000_000, "env_kwargs": WIDE_RANGES}, "MEC-Offload-Constrained-v0": {}}

if __name__ == "__main__":
    for env_id, options in RUNS.items():
        run = train(env_id, out=Path(sys.argv[1], env_id), progress_bar=True, **options)
        about = {**run.plan, "cpu_seconds": round(run.progress()["cpu_seconds"].iloc[-1])}
        policy = run.policy()
        policy.cost_limit = None  # It runs on any site, and is judged by that site's own limit.
        save_policy(policy, SHIPPED_FOLDER / env_id, about=about, overwrite=True)
