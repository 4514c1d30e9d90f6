"""Spreading independent tasks over local processes or a Ray cluster."""

import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from pace_algos.common.files import file_digest, read_json, refuse_other_run, to_json, write_json
from pace_envs import checks

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_MAX_PROCESSES = 1024


@dataclass(frozen=True)
class Task:
    """The call `function(folder, **arguments, **inputs)`, which writes only inside `folder` and returns plain data.

    If it was interrupted, it is called again on what it left in the folder.

    Attributes:
        function: A function that workers can import.
        arguments: What JSON can store. They tell this task from any other that might use its folder.
        inputs: Files that it reads. A cluster's workers get copies.
        outcome: The stem of the result's file. Tasks that carry on in one folder need different ones.
    """

    folder: Path
    function: Callable[..., Any]
    arguments: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, Path] = field(default_factory=dict)
    outcome: str = "outcome"

    @property
    def outcome_file(self) -> Path:
        """Written last, so that it marks the task as finished."""
        return self.folder / f"{self.outcome}.json"

    def _identity(self) -> Any:
        return json.loads(to_json(self.arguments | {name: file_digest(path) for name, path in self.inputs.items()}))

    def perform(self) -> None:
        identity = self._identity()
        # Standard output is kept for results.
        with redirect_stdout(sys.stderr):
            result = self.function(self.folder, **self.arguments, **self.inputs)
        write_json(self.outcome_file, {"arguments": identity, "result": result})

    def result(self) -> Any:
        """What the finished task returned."""
        outcome, identity = read_json(self.outcome_file, "arguments", "result"), self._identity()
        refuse_other_run(self.folder, outcome["arguments"], identity, keys=identity)
        return outcome["result"]


Ending = tuple[Task, BaseException | None]
"""A task that has ended, with its error if it failed."""


@dataclass(frozen=True)
class Workers:
    """Where tasks run. Each has one thread for its numerics wherever that is, so that results are the same.

    Attributes:
        processes: How many tasks run at a time; by default one for each core here, or for each CPU of the cluster.
        cluster: The address of a Ray cluster whose nodes have this version of pace-rl (extra `cluster`).
    """

    processes: int | None = None
    cluster: str | None = None

    def __post_init__(self) -> None:
        if self.processes is not None:
            checks.integer("processes", self.processes, 1, _MAX_PROCESSES)
        if self.cluster in ("", "local"):  # Ray would start a new cluster.
            raise ValueError("Give the address of a running Ray cluster as HOST:PORT, or auto.")

    def run(self, tasks: Sequence[Task], progress_bar: bool = False) -> list[Any]:
        """Perform the tasks that have not finished yet, starting them in order, and return the results of all.

        A task that fails does not stop the others. The first such error is raised once they have finished.
        """
        if len({task.folder.resolve() for task in tasks}) < len(tasks):
            raise ValueError("The same run is listed twice.")
        # Read first, so that a folder that holds something else is refused before any work starts.
        results = {task.folder: task.result() for task in tasks if task.outcome_file.exists()}
        if waiting := [task for task in tasks if task.folder not in results]:
            endings = tqdm(self._perform(waiting), "Runs", len(tasks), initial=len(results), disable=not progress_bar)
            failures = []
            for task, error in endings:
                if error is not None:
                    failures.append((task.folder, error))
                    endings.set_postfix_str(f"{len(failures)} failed: {error}")
            if failures:
                folder, error = failures[0]
                error.add_note(f"That was in {folder}; {len(failures)} of {len(tasks)} runs failed.")
                raise error
        results |= {task.folder: task.result() for task in waiting}
        return [results[task.folder] for task in tasks]

    def _perform(self, tasks: Sequence[Task]) -> Iterator[Ending]:
        if self.cluster is not None:
            from pace_algos.runs.cluster import perform_on_cluster

            return perform_on_cluster(tasks, self.cluster, self.processes)
        return _perform_in_processes(tasks, self.processes)


def _perform_in_processes(tasks: Sequence[Task], processes: int | None) -> Iterator[Ending]:
    # Unlike the standard library's pool, loky's does not run the user's script again in each process.
    from loky import BrokenProcessPool, ProcessPoolExecutor, cpu_count

    pool = ProcessPoolExecutor(
        min(int(processes or cpu_count()), len(tasks)),
        initializer=_end_with_parent,
        initargs=(os.getpid(),),
        env=dict.fromkeys(THREAD_VARIABLES, "1"),
    )
    try:
        submitted = {pool.submit(task.perform): task for task in tasks}
        for future in as_completed(submitted):
            if isinstance(error := future.exception(), BrokenProcessPool):
                raise ChildProcessError(
                    "A worker process died, perhaps for lack of memory. Run again to resume, with fewer processes."
                ) from error
            yield submitted[future], error
    except BaseException:
        pool.shutdown(kill_workers=True)
        raise
    pool.shutdown()


def _end_with_parent(parent: int) -> None:
    """A worker that outlived a killed command would go on holding its run's folder."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
