"""Reading a workload's columns as people and spreadsheets save them, with errors that name the row."""

import contextlib
import csv
import itertools
import os
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from pace_envs import checks
from pace_envs.offload.workload import MAX_TASKS

MAX_FILE_BYTES = 2**31
_ROLES = ("time", "size", "user", "cycles")
_HEADER_SEARCH_LINES = 100
_LARGEST_VALUE = 1e30
_SERIAL_DAYS = (36_526, 73_050)  # How spreadsheets store the years 2000 to 2099.
# Bytes outside UTF-8 can only matter in titles and user labels, and stay distinct this way.
_ENCODING, _ENCODING_ERRORS = "utf-8-sig", "backslashreplace"


def _number_pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(\d*|[1-9]\d{{0,2}}([{grouping}]\d{{3}})+)"
    return re.compile(rf"[-+]?(?=[{decimal}]?\d){whole}([{decimal}]\d*)?([eE][-+]?\d+)?")


_SPACES = " \u00a0\u202f'"
_GROUPING_BY_DECIMAL = {".": "," + _SPACES, ",": "." + _SPACES}
_NUMBER_BY_DECIMAL = {decimal: _number_pattern(decimal, group) for decimal, group in _GROUPING_BY_DECIMAL.items()}


def _wanted_names(columns: Mapping[str, str] | None) -> dict[str, str]:
    if columns is not None and not isinstance(columns, Mapping):
        raise ValueError(f"workload_columns must be a mapping such as {{'time': 'TIMESTAMP'}}, got {columns!r}.")
    checks.known_names(columns or {}, _ROLES, "key of workload_columns")
    return {"time": "time", "size": "size", **(columns or {})}


def _key(name: Any) -> str:
    return unicodedata.normalize("NFKC", str(name)).strip().casefold()


def _positions(header: Iterable[Any], wanted: dict[str, str], source: str) -> dict[str, int]:
    """Where each role's column is. `user` and `cycles` are optional unless they were mapped."""
    names = [_key(name) for name in header]
    positions = {}
    for role in _ROLES:
        name = wanted.get(role, role)
        if names.count(_key(name)) > 1:
            raise ValueError(f"{source} has more than one column named {name!r}.")
        if _key(name) in names:
            positions[role] = names.index(_key(name))
        elif role in wanted:
            raise ValueError(
                f"{source} has no column {name!r}; it has {', '.join(names)[:200]!r}. Map other names with "
                f"workload_columns={{{role!r}: NAME}} (--column {role}=NAME). Files must be CSV text in UTF-8."
            )
    return positions


def _find_header(lines: list[str], wanted: dict[str, str]) -> tuple[int, str, list[str]]:
    """The index, separator and cells of the line that names most of the wanted columns; failing that, the widest."""
    keys = {_key(name) for name in wanted.values()}
    candidates = [
        (index, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
        for index, line in enumerate(lines)
        for separator in ",;\t|"
    ]
    return max(candidates, key=lambda found: (len(keys & set(map(_key, found[2]))), sum(map(bool, found[2]))))


class WorkloadTable:
    """The cells of a workload by role, indexed by the line or row that errors name."""

    def __init__(self, cells: pd.DataFrame, source: str, row_word: str, separator: str = ","):
        self.cells = cells
        self.source = source
        self.row_word = row_word
        self.separator = separator
        if not 0 < len(cells) <= MAX_TASKS:
            raise ValueError(f"{source} has {len(cells):,} tasks; it needs from 1 to {MAX_TASKS:,}.")
        for role in cells:
            self._refuse(_is_missing(cells[role]), role, "is missing")

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, columns: Mapping[str, str] | None) -> "WorkloadTable":
        source = "The workload"
        frame = frame.dropna(how="all")
        positions = _positions(frame.columns, _wanted_names(columns), source)
        cells = frame.iloc[:, list(positions.values())].set_axis(list(positions), axis=1)
        return cls(cells, source, "row")

    @classmethod
    def from_csv(cls, path: str | os.PathLike[str], columns: Mapping[str, str] | None) -> "WorkloadTable":
        source, wanted = f"The workload {path}", _wanted_names(columns)
        if os.path.getsize(path) > MAX_FILE_BYTES:
            raise ValueError(f"{source} is larger than the limit of {MAX_FILE_BYTES >> 30} GiB.")
        with open(path, encoding=_ENCODING, errors=_ENCODING_ERRORS) as file:
            lines = list(itertools.islice(iter(lambda: file.readline(100_000), ""), _HEADER_SEARCH_LINES))
            header_index, separator, header = _find_header(lines or [""], wanted)
            positions = _positions(header, wanted, source)
            file.seek(0)
            try:
                rows = pd.read_csv(
                    file,
                    sep=separator,
                    skiprows=header_index,
                    header=None,
                    # One more than the header has, to allow a separator at the end of each row.
                    names=range(len(header) + 1),
                    dtype=object,
                    na_filter=False,
                    skip_blank_lines=False,
                    skipinitialspace=True,
                )
            except pd.errors.ParserError as error:
                raise ValueError(f"{source} is not a regular table: {str(error).strip()}") from error
        rows.index += header_index + 1
        rows = rows.iloc[1:]
        stripped = {role: _each(str.strip, rows[position].to_numpy()) for role, position in positions.items()}
        cells = pd.DataFrame(stripped, rows.index, dtype=object, copy=False)
        if (surplus := rows[len(header)].to_numpy() != "").any():
            raise ValueError(f"{source}, line {rows.index[surplus.argmax()]}: it has more cells than the header.")
        blank = [line for line, *row in rows[stripped["time"] == ""].itertuples() if not "".join(row).strip()]
        return cls(cells.drop(blank) if blank else cells, source, "line", separator)

    def _refuse(self, bad: Any, role: str, problem: str) -> None:
        if np.any(bad):
            self._fail(int(np.argmax(bad)), role, problem)

    def _fail(self, position: int, role: str, problem: str) -> NoReturn:
        value = self.cells[role].iloc[position]
        shown = "" if pd.isna(value) or value == "" else f" {str(value)[:60]!r}"
        raise ValueError(f"{self.source}, {self.row_word} {self.cells.index[position]}: {role}{shown} {problem}.")

    def users(self, order: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
        """Each row's user as an index, with the rows in `order`, and the labels. Letter case does not matter."""
        spelling, spellings = pd.factorize(self.labels("user")[order])
        user, labels = pd.factorize(np.array([_key(label) for label in spellings], dtype=object))
        return user[spelling], tuple(labels)

    def labels(self, role: str) -> np.ndarray:
        return _each(str, self.cells[role].to_numpy(dtype=object))

    def amounts(self, role: str) -> np.ndarray:
        """A column of finite numbers that are not negative."""
        column = self.cells[role]
        if column.dtype.kind in "iuf":
            values = column.to_numpy(dtype=float)
        else:
            values = _parse_numbers(self.labels(role), self._decimal_mark)
        self._refuse(~np.isfinite(values), role, "is not a number")
        self._refuse(values < 0, role, "is negative")
        self._refuse(values > _LARGEST_VALUE, role, f"is above the limit of {_LARGEST_VALUE:g}")
        return values

    def seconds(self) -> np.ndarray:
        """The time column, from seconds or timestamps."""
        if self._time_is_number:
            seconds = self.amounts("time")
            if _SERIAL_DAYS[0] <= seconds.min() and seconds.max() <= min(_SERIAL_DAYS[1], seconds.min() + 3650):
                problem = "looks like a spreadsheet's day number. Format it as a date, or count seconds from 0"
                self._refuse(np.abs(seconds - seconds.round(3)) > 1e-9, "time", problem)
            return seconds
        column = self.cells["time"]
        return _seconds_from_first(column) if column.dtype.kind in "mM" else self._timestamp_seconds()

    @cached_property
    def _time_is_number(self) -> bool:
        sample = [str(value) for value in self.cells["time"].iloc[:100]]
        return any(pattern.fullmatch(text) for text in sample for pattern in _NUMBER_BY_DECIMAL.values())

    @cached_property
    def _decimal_mark(self) -> str:
        """The mark under which the file's numbers make sense. `1,234` alone could be either, so it is refused."""
        roles = ["time"] * self._time_is_number + [role for role in ("size", "cycles") if role in self.cells]
        first_ambiguous = None
        for role in roles:
            texts = self.labels(role)
            joined = "".join(texts)
            if "," not in joined and "." not in joined:
                continue
            if self.separator == "," and "," not in joined:
                return "."
            for position, text in enumerate(texts):
                if "," in text or "." in text:
                    marks = [mark for mark, pattern in _NUMBER_BY_DECIMAL.items() if pattern.fullmatch(text)]
                    if len(marks) == 1:
                        return marks[0]
                    if marks and first_ambiguous is None:
                        first_ambiguous = position, role
        if first_ambiguous is not None:
            problem = "could be a decimal or have a thousands mark. Save with commas between cells and plain numbers"
            self._fail(*first_ambiguous, problem)
        return "."

    def _timestamp_seconds(self) -> np.ndarray:
        texts = pd.Series(self.labels("time"), dtype=object)
        times = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
        if times.notna().all():
            return _seconds_from_first(times)
        readings = [times, *(_parse_timestamps(texts, layout) for layout in _timestamp_layouts(texts[0]))]
        complete = [_seconds_from_first(reading) for reading in readings if reading.notna().all()]
        if not complete:
            unread = min((reading.isna() for reading in readings), key=np.sum)
            self._refuse(unread, "time", "is neither seconds nor a timestamp with a date, like 2024-01-31 18:15:46.5")
        problem = "could have the day or the month first. Write dates as 2024-01-31"
        self._refuse(np.ptp(complete, axis=0) > 0, "time", problem)
        return complete[0]


def _each(function: Callable[[Any], Any], cells: np.ndarray) -> np.ndarray:
    """Several times quicker than pandas' own string methods."""
    return np.fromiter(map(function, cells), dtype=object, count=len(cells))


def _is_missing(column: pd.Series) -> np.ndarray:
    missing = column.isna().to_numpy()
    return missing if missing.any() or column.dtype.kind != "O" else column.to_numpy(dtype=object) == ""


def _parse_numbers(texts: np.ndarray, decimal: str) -> np.ndarray:
    """Floats, with NaN for what is not a number under this decimal mark."""
    with contextlib.suppress(ValueError):
        # Numbers without grouping are ten times quicker.
        if decimal == ".":
            return texts.astype(float)
        if "." not in "".join(texts):
            return np.array([float(text.replace(",", ".")) for text in texts])
    pattern = _NUMBER_BY_DECIMAL[decimal]
    to_plain = str.maketrans(decimal, ".", _GROUPING_BY_DECIMAL[decimal])
    return np.array([float(text.translate(to_plain)) if pattern.fullmatch(text) else np.nan for text in texts])


def _timestamp_layouts(example: str) -> set[str]:
    """The layouts that `example` could have. The month follows a leading year, and a day before a dot."""
    orders = (False,) if re.match(r"\d{4}", example) else (False, True)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        layouts = {guess_datetime_format(example, dayfirst=dayfirst) for dayfirst in orders}
    if short := re.fullmatch(r"\d\d?([./-])\d\d?\1(\d\d|\d{4})(,? )\d\d?:\d\d(:\d\d(?:\.\d+)?)?( ?[AP]M)?", example):
        # pandas guesses neither two-digit years nor every twelve-hour time, and spreadsheets write both.
        mark, year, gap, seconds, half = short.groups()
        clock = f"{'%I' if half else '%H'}:%M{':%S' if seconds else ''}{half[:-2] + '%p' if half else ''}"
        year = "%y" if len(year) == 2 else "%Y"
        layouts |= {f"{a}{mark}{b}{mark}{year}{gap}{clock}" for a, b in (("%m", "%d"), ("%d", "%m"))}
    dated = {layout.replace(".%f", "") for layout in layouts if layout is not None and "%d" in layout}
    return {layout for layout in dated if not layout.startswith("%m.")}


def _parse_timestamps(texts: pd.Series, layout: str) -> pd.Series:
    """Timestamps in `layout`, each with or without a fraction of a second."""
    layouts = layout, layout.replace("%S", "%S.%f")
    # Failing takes as long as parsing, so the first row's layout goes first and the other gets only what is left.
    usual, other = reversed(layouts) if re.search(r":\d\d\.\d", texts[0]) else layouts
    times = pd.to_datetime(texts, format=usual, utc=True, errors="coerce").dt.as_unit("ns")
    rest = pd.to_datetime(texts[times.isna()], format=other, utc=True, errors="coerce")
    return times.fillna(rest.dt.as_unit("ns"))


def _seconds_from_first(times: pd.Series) -> np.ndarray:
    return ((times - times.iloc[0]) / pd.Timedelta(seconds=1)).to_numpy(dtype=float)
