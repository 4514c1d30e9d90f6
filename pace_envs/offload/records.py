"""What happened to each task of an episode."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pace_envs.offload.queues import settle
from pace_envs.offload.simulator import OffloadSimulator
from pace_envs.offload.state import queued_in


@dataclass(frozen=True)
class TaskRecords:
    """The tasks placed so far, in order of arrival and in SI units. Completions are those after the queues drain.

    Attributes:
        target: The action that took effect.
        transit: Upload plus backhaul time.
        time_unit, energy_unit: The episode's T0 and E0.
    """

    arrival: np.ndarray
    completion: np.ndarray
    transit: np.ndarray
    energy: np.ndarray
    bits: np.ndarray
    cycles: np.ndarray
    user: np.ndarray
    target: np.ndarray
    time_unit: float
    energy_unit: float

    @property
    def latency(self) -> np.ndarray:
        """Each task's own latency, for percentiles and deadlines. It sums to the episode's added latency."""
        return self.completion - self.arrival


def task_records(env: Any, index: int = 0) -> TaskRecords:
    """The records of the current episode of an offloading environment, or of environment `index` of a batch.

    They last until the next reset, so read them before an automatic one: SB3's VecEnv resets in the final step.
    """
    simulator = getattr(env.unwrapped, "simulator", None)
    if not isinstance(simulator, OffloadSimulator):
        raise ValueError("task_records needs an offloading environment from gymnasium.make or make_vec.")
    return records_of(simulator, index)


def records_of(simulator: OffloadSimulator, index: int) -> TaskRecords:
    """The records of the current episode of one of a simulator's environments."""
    state = simulator.state
    site = state.sites[index]
    tasks, (long_queues,) = state.tasks[index, : site["decided"]], state.cpus["is_long"][index].nonzero()
    if len(long_queues):
        tasks = tasks.copy()  # So that not even rounding depends on who asked for records.
        for cpu in state.cpus[index, long_queues]:
            settle(cpu, queued_in.py_func(state, index)._replace(tasks=tasks))
    return TaskRecords(
        transit=tasks["ready"] - tasks["arrival"],
        time_unit=float(site["time_unit"]),
        energy_unit=float(site["energy_unit"]),
        **{
            name: tasks[name].copy() for name in ("arrival", "completion", "energy", "bits", "cycles", "user", "target")
        },
    )
