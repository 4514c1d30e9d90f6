"""A table becomes a workload: rightly, or not at all."""

import os
import re
import zoneinfo
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pace_envs.offload.workload_columns import (
    BASE_UNITS,
    ROLES,
    by_role,
    factor,
    find_columns,
    how_to_name,
    how_to_state,
    is_header,
    key,
    stem_and_unit,
)
from pace_envs.tables import Table, read_table
from pace_envs.tables.table import TEXT, as_text, holds_numbers, matches
from pace_envs.tables.timestamps import seconds_from_first

_LARGEST_VALUE = 1e30
_SERIAL_DAYS = (36_526, 73_050)  # How spreadsheets store the years 2000 to 2099.
_EPOCH_SECONDS = (7.9e8, 4.1e9)  # From 1995 to 2099.
_LONGEST_SPAN = 5e8  # Seconds; 16 years.
_DAY = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
_MOONCAKE = {"timestamp", "input_length", "output_length", "hash_ids"}  # A public trace that counts milliseconds.


def read_workload(
    source: Any, columns: Mapping[str, Any] | None, units: Mapping[str, Any] | None, most_tasks: int
) -> dict[str, Any]:
    """The fields of a `Workload`."""
    columns, stated = by_role("workload_columns", columns, ROLES), by_role("workload_units", units, BASE_UNITS)
    is_zone = isinstance(stated.get("time"), str) and stated["time"] in zoneinfo.available_timezones()
    zone = stated.pop("time") if is_zone else None
    for role, unit in stated.items():
        factor(role, unit)  # A wrong unit is refused before a long read.
    table = read_table(source, "workload", partial(is_header, given=columns))
    positions = find_columns(table, columns)
    if not 0 < len(table.rows) <= most_tasks:
        raise ValueError(f"{table.source} has {len(table.rows):,} tasks; it needs from 1 to {most_tasks:,}.")
    names = {role: " * ".join(map(table.name, found)) for role, found in positions.items()}
    advice = {"user": f"draw users at random with {how_to_name('user', '')}"}
    cells = {role: [table.column(at, role, advice.get(role)) for at in found] for role, found in positions.items()}

    (when,) = cells["time"]
    is_count = holds_numbers(when) and ("time" in stated or not _is_compact_stamp(table, when))
    counted = {role: cells[role] for role in BASE_UNITS if role in cells and (is_count or role != "time")}
    values, understood = _amounts(table, counted, names, stated)
    if not is_count:
        how = f"State the zone, as in {how_to_state('time', 'Europe/Paris')}, or 'UTC'"
        values["time"] = seconds_from_first(table, _with_date(table, when), zone, how)
        understood |= {"time": zone} if zone else {}
    work = "cycles" if "cycles" in values else "size"
    if not values[work].any():
        raise ValueError(f"{table.source}: every task has zero {work}.")

    values["time"] = values["time"] - values["time"].min()
    order = np.argsort(values["time"], kind="stable")
    fields: dict[str, Any] = {role: column[order] for role, column in values.items()}
    if "user" in cells:
        fields["user"], fields["user_labels"] = _users(cells["user"][0].iloc[order])
    if not isinstance(source, pd.DataFrame):
        fields["source"] = os.path.basename(source)
    return {**fields, "columns": names, "units": understood}


def _amounts(
    table: Table, cells: dict[str, list[pd.Series]], names: dict[str, str], stated: dict[str, Any]
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The product of each role's columns in seconds, bits or cycles, and the units that they were read in."""
    units = {role: stated.get(role) or stem_and_unit(role, names[role])[1] for role in cells}
    if key(units["size"]) == "bytes":
        # Web servers write no bytes as a dash.
        cells["size"] = [one.mask(one == "-", "0") if one.dtype == TEXT else one for one in cells["size"]]
    columns = [column for some in cells.values() for column in some]
    amounts: dict[str, np.ndarray] = {}
    for column, values in zip(columns, table.numbers(columns), strict=True):
        table.refuse(values < 0, column, "is negative. If that means unknown, remove the row")
        table.refuse(values > _LARGEST_VALUE, column, f"is above the limit of {_LARGEST_VALUE:g}")
        amounts[column.name] = amounts[column.name].astype(float) * values if column.name in amounts else values
    if "time" in cells:
        if "time" not in stated:
            named = "ms" if set(table.names or ()) == _MOONCAKE else units["time"]
            units["time"] = _time_unit(table, cells["time"][0], amounts["time"], named)
        amounts["time"] = amounts["time"] - amounts["time"].min()  # While nanoseconds are still exact.
    for role in cells:
        unit = units[role] or BASE_UNITS[role]
        scale = factor(role, unit)
        amounts[role] = amounts[role].astype(float) * float(scale.numerator) / float(scale.denominator)
        units[role] = unit if str(unit).strip().isalpha() else float(unit)
    return amounts, units


def _is_compact_stamp(table: Table, column: pd.Series) -> bool:
    """Whether every number is a date and a clock, such as 20240131181546."""
    pattern = _DAY + r"(([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d+|\d{3}|\d{6})?)?)?)?"
    if not all(matches(as_text(some), pattern).all() for some in (column.iloc[:100], column)):
        return False
    problem = f"could be a date or a count. Write dates as 2024-01-31, or use {how_to_state('time', 's')}"
    table.refuse(matches(as_text(column), r"\d{8,10}"), column, problem)
    return True


def _time_unit(table: Table, column: pd.Series, counts: np.ndarray, named: str | None) -> str:
    """The unit that the column's name or the size of an epoch stamp gives, if the times make sense in it."""
    counts = counts.astype(float)
    low, high = counts.min(), counts.max()
    first, last = _EPOCH_SECONDS
    epoch = [unit for unit in ("seconds", "ms", "us", "ns") if first <= float(low) * factor("time", unit) <= last]
    unit = named or (epoch[0] if epoch else "seconds")
    seconds = counts * float(factor("time", unit))
    if seconds.max() > 2 * last or np.ptp(seconds) > _LONGEST_SPAN:
        problem = (
            f"is too large for {unit}, or too far from the others. State the unit, as in {how_to_state('time', 'us')}"
        )
        table.refuse(counts == high, column, problem)
    if epoch and column.dtype == TEXT and matches(column, r"\d[.,]\d{1,5}E\+\d+").all():
        table.refuse([True], column, "has lost its last digits in a spreadsheet. Use the original file")
    if not named and _SERIAL_DAYS[0] <= low and high <= min(_SERIAL_DAYS[1], low + 3650):
        problem = f"looks like a spreadsheet's day number. Say which it is: {how_to_state('time', 'days')}, or 's'"
        table.refuse(np.abs(seconds - seconds.round(3)) > 1e-9, column, problem)
    return unit


def _with_date(table: Table, column: pd.Series) -> pd.Series:
    """A clock alone takes its day from a column named `date`."""
    keys = [key(name) for name in table.names or ()]
    if "date" not in keys or not re.fullmatch(r"(?i)\d\d?:[\d:.,]+\s*([ap]\.?m\.?)?", str(column.iloc[0])):
        return column
    dates = as_text(table.column(keys.index("date"), "date")).str.replace(r" 00:00:00(\.0+)?$", "", regex=True)
    return (dates + " " + column).rename(column.name)


def _users(column: pd.Series) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each row's user as an index, and the labels. Letter case does not matter."""
    spelling, spellings = pd.factorize(column)
    user, labels = pd.factorize(np.array([key(label) for label in spellings.tolist()], dtype=object))
    return user[spelling], tuple(labels)
