"""Tasks on a Ray cluster. Their folders travel with them, so the nodes need no shared disk."""

import dataclasses
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pace_algos.common.files import atomic_path
from pace_algos.runs.tasks import THREAD_VARIABLES, Ending, Task
from pace_envs.extras import require

_RETRIES = 3
"""How often a task starts again after its process or node has died, or has run out of memory."""
_WRITING_ORDER = {"run.json": -2, "federation.json": -2, "progress.csv": -1, "policy.json": 1}
"""As in a local run, so that a folder can resume wherever a kill cuts it off."""


def _packed(folder: Path) -> dict[str, bytes]:
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def _unpack(files: dict[str, bytes], folder: Path) -> None:
    for name in sorted(files, key=lambda name: (name.startswith("outcome"), _WRITING_ORDER.get(Path(name).name, 0))):
        with atomic_path(folder / name) as partial:
            partial.write_bytes(files[name])


def _perform_remotely(task: Task, files: dict[str, bytes], release: str, **inputs: bytes) -> dict[str, bytes]:
    if version("pace-rl") != release:
        raise ValueError(f"A node of the cluster has pace-rl {version('pace-rl')}, but this machine has {release}.")
    with tempfile.TemporaryDirectory(prefix="pace-") as scratch:
        folder = Path(scratch, "tasks", task.folder.name)
        copies = {name: Path("inputs", name, path.name) for name, path in task.inputs.items()}
        _unpack(files, folder)
        _unpack({str(copies[name]): content for name, content in inputs.items()}, Path(scratch))
        dataclasses.replace(task, folder=folder, inputs={name: scratch / copies[name] for name in copies}).perform()
        return _packed(folder)


def perform_on_cluster(tasks: Sequence[Task], address: str, at_once: int | None) -> Iterator[Ending]:
    """Each task as it ends. Its folder is stored here at that moment."""
    ray, release = require("ray", "cluster"), version("pace-rl")
    with ExitStack() as connection:
        if not ray.is_initialized():
            ray.init(address, log_to_driver=False, logging_level="ERROR")
            connection.callback(ray.shutdown)
        threads = {"env_vars": dict.fromkeys(THREAD_VARIABLES, "1")}
        # With any retries of its own, Ray would repeat without end a task that its memory monitor kills.
        remote = ray.remote(num_cpus=1, max_retries=0, runtime_env=threads)(_perform_remotely)
        contents = {path: ray.put(path.read_bytes()) for path in {p for task in tasks for p in task.inputs.values()}}
        waiting = list(reversed(tasks))
        running: dict[Any, Task] = {}
        losses = Counter[Path]()
        while waiting or running:
            while waiting and len(running) < (at_once or len(tasks)):
                task = waiting.pop()
                inputs = {name: contents[path] for name, path in task.inputs.items()}
                running[remote.remote(task, _packed(task.folder), release, **inputs)] = task
            (ended,), _ = ray.wait(list(running))
            task = running.pop(ended)
            try:
                _unpack(ray.get(ended), task.folder)
            except ray.exceptions.RayTaskError as error:
                yield task, error.cause
            except ray.exceptions.RayError as error:
                losses[task.folder] += 1
                if losses[task.folder] <= _RETRIES:
                    waiting.append(task)
                else:
                    cause = f"{losses[task.folder]} times ({type(error).__name__})"
                    yield task, ChildProcessError(f"The cluster lost this run {cause}. Run again to resume.")
            else:
                yield task, None
