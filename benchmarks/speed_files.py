"""The sections of `speed.py` that time loading and starting, by the wall clock."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from speed_envs import AOI, MO
from timing import figure

from pace_algos.evaluation.report import Table
from pace_envs.offload import load_workload

_ROWS = (100_000, 1_000_000)


def _seconds(call: Callable[[], Any], repeats: int) -> str:
    def once() -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return figure(statistics.median(once() for _ in range(repeats)))


def _workload_texts(rows: int) -> dict[str, list[str]]:
    """The lines of a file in each of some usual forms."""
    generator = np.random.default_rng(0)
    micros = generator.exponential(2e5, rows).cumsum().astype(np.int64)
    stamps = np.datetime_as_string(np.datetime64("2024-02-13") + micros.astype("timedelta64[us]")).tolist()
    seconds, sizes = (micros / 1e6).tolist(), generator.gamma(2, 6e5, rows).round(1).tolist()
    users, cycles = (generator.integers(most, size=rows).tolist() for most in (1000, 10**10))
    rest = [f"{size},user{user},{work}" for size, user, work in zip(sizes, users, cycles, strict=True)]

    def lines(times: list) -> list[str]:
        return ["time,size,user,cycles", *(f"{when},{cells}" for when, cells in zip(times, rest, strict=True))]

    plain = lines(seconds)
    return {
        "Seconds and size only": [line.rsplit(",", 2)[0] for line in plain],
        "Seconds": plain,
        "Seconds, with semicolons and decimal commas": [line.replace(",", ";").replace(".", ",") for line in plain],
        "ISO timestamps": lines(stamps),
        "Epoch nanoseconds": lines((1_707_782_400 * 10**9 + micros * 1000).tolist()),
        "Web server timestamps": lines([f"{one[8:10]}/Feb/{one[:4]}:{one[11:19]} +0100" for one in stamps]),
        "JSON lines": [
            f'{{"time": {when}, "size": {size}, "user": "user{user}", "cycles": {work}}}'
            for when, size, user, work in zip(seconds, sizes, users, cycles, strict=True)
        ],
        "US dates": lines([f"{one[5:7]}/{one[8:10]}/{one[:4]} {one[11:19]}" for one in stamps]),
    }


def workloads() -> Table:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "workload.csv")
        for name, lines in _workload_texts(_ROWS[-1]).items():
            rows.append([name])
            for count in _ROWS:
                path.write_text("\n".join(lines[: count + 1]))
                rows[-1].append(_seconds(partial(load_workload, path), 1))
    frames = (pd.DataFrame({"time": np.arange(count), "size": 1e6}) for count in _ROWS)
    rows.append(["A data frame of seconds and size", *(_seconds(partial(load_workload, one), 1) for one in frames)])
    return Table("Seconds to load a workload", ["", *(f"{count:,} rows" for count in _ROWS)], rows)


def start_up() -> Table:
    pace = str(Path(sys.executable).with_name("pace"))
    commands = {"pace --help": [pace, "--help"], "pace list": [pace, "list"]}
    for env_id in (MO, AOI, "Safe-Hopper-Velocity-v0"):
        code = f"import gymnasium as g; e = g.make('pace_envs:{env_id}'); e.reset(); e.step(e.action_space.sample())"
        commands[f"First step of {env_id}"] = [sys.executable, "-c", code]
    run = partial(subprocess.run, check=True, capture_output=True)
    rows = [[name, _seconds(partial(run, command), 3)] for name, command in commands.items()]
    return Table("Seconds for a new process, with the compile cache warm", ["", "Seconds"], rows)
