"""Spreading independent tasks over local processes or a Ray cluster."""

import os
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass
from typing import Any

from tqdm.auto import tqdm

from pace_algos.runs.cluster import perform_on_cluster
from pace_algos.runs.tasks import THREAD_VARIABLES, Ending, Task
from pace_envs import checks

_MAX_PROCESSES = 1024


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
