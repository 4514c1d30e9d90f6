"""Recorded arrivals."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

MAX_TASKS = 20_000_000
_IN_MEMORY = "a table in memory"


@dataclass(frozen=True, eq=False)
class Workload:
    """Checked arrivals in time order. Pass it as `workload` to read a file once for many environments.

    Attributes:
        time: Seconds since the first arrival.
        size: Bits.
        cycles: None if the source has no such column.
        user: Indices into `user_labels`, which are in order of first arrival; None if the source has no users.
        source: The file's name, without its folder.
        columns: The source's column that each role was read from.
        units: The unit that each column of numbers was read in: a name, or a factor.
    """

    time: np.ndarray
    size: np.ndarray
    cycles: np.ndarray | None = None
    user: np.ndarray | None = None
    user_labels: tuple[str, ...] = ()
    source: str = _IN_MEMORY
    columns: Mapping[str, str] = field(default_factory=dict)
    units: Mapping[str, str | float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        columns = [np.asarray(one) for one in (self.time, self.size, self.cycles, self.user) if one is not None]
        same_rows = all(column.ndim == 1 and len(column) == len(columns[0]) > 0 for column in columns)
        if not same_rows or not all(np.isfinite(column).all() and column.min() >= 0 for column in columns):
            raise ValueError("A Workload's columns must be equally long, finite and not negative. Use load_workload.")
        if columns[0][0] != 0 or (np.diff(columns[0]) < 0).any():
            raise ValueError("A Workload's times must rise from 0. Use load_workload, which sorts and shifts them.")
        if self.user is not None and np.max(self.user) >= len(self.user_labels):
            raise ValueError("A Workload's users must be indices into user_labels. Use load_workload.")

    def __deepcopy__(self, memo: dict[int, Any]) -> "Workload":
        # Gymnasium copies every keyword of make(); nothing writes to these arrays.
        return self


def load_workload(
    source: Any, columns: Mapping[str, Any] | None = None, units: Mapping[str, str | float] | None = None
) -> Workload:
    """Read a CSV path or a data frame with the columns `time` and `size`, and optionally `user` and `cycles`.

    Args:
        columns: The source's own names for those, such as `{"time": "TIMESTAMP"}`. Letter case does not matter.
    """
    # pandas takes a quarter of a second to import, which only users of workloads should pay.
    import pandas as pd

    from pace_envs.offload.workload_table import WorkloadTable

    if isinstance(source, str | os.PathLike):
        table = WorkloadTable.from_csv(source, columns)
    elif isinstance(source, pd.DataFrame):
        table = WorkloadTable.from_frame(source, columns)
    else:
        raise ValueError(f"workload must be a CSV path or a pandas DataFrame, got {type(source).__name__}.")
    units = {"time": 1.0, "size": 1.0, **{role: float(unit) for role, unit in (units or {}).items()}}
    time = table.seconds() * float(units["time"])
    order = np.argsort(time, kind="stable")
    size = table.amounts("size")[order] * float(units["size"])
    cycles = table.amounts("cycles")[order] if "cycles" in table.cells else None
    if not (size if cycles is None else cycles).any():
        raise ValueError(f"{table.source}: every task has zero {'size' if cycles is None else 'cycles'}.")
    user, labels = table.users(order) if "user" in table.cells else (None, ())
    name = _IN_MEMORY if isinstance(source, pd.DataFrame) else os.path.basename(source)
    named = {role: str((columns or {}).get(role, role)) for role in table.cells}
    return Workload(time[order] - time.min(), size, cycles, user, labels, name, named, units)
