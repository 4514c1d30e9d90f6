"""A column of timestamps becomes seconds."""

import contextlib
import re
import zoneinfo

import numpy as np
import pandas as pd
import pyarrow as pa

from pace_envs.tables.table import Table, matches

_PARTS = (
    r"(?i)^(?P<before>.*?)(?:(?:^|[ T:_])(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]?\d)"
    r"(?::(?P<second>(?:[0-5]?\d|60)(?:[.,]\d+)?))?(?P<after>(?:[^\d:.].*)?))?$"
)
_AFTER_CLOCK = re.compile(
    r"\s*(?:([ap])\.?\s?m\b\.?)?\s*(z\b|utc|gmt)?(?:([-+])(\d\d?):?(\d\d)?(?: [a-z]{3,4}\b)?)?(.*)"
)
_IDLE_WORDS = r"\b((mon|tue|wed|thu|fri|sat|sun)([a-z]*day)?|at)\b"
_YEAR_FIRST = "%y %m %d"
_DATES = (
    *("%Y %m %d", "%Y%m%d", "%d %m %Y", "%d %m %y", "%m %d %Y", "%m %d %y"),
    *(
        layout.replace("%b", month)
        for layout in ("%d %b %Y", "%d %b %y", "%b %d %Y", "%Y %b %d")
        for month in ("%b", "%B")
    ),
)
# One zone for each widely used rule of daylight saving.
_ZONES = (
    *("Europe/London", "Europe/Paris", "Europe/Athens", "America/New_York", "America/Santiago", "America/Sao_Paulo"),
    *("America/Mexico_City", "Australia/Sydney", "Pacific/Auckland", "Asia/Jerusalem", "Asia/Tehran", "Africa/Cairo"),
)
_HOUR = 3600
_FEW = 10


def seconds_from_first(table: Table, column: pd.Series, zone: str | None, how_to_state_zone: str) -> np.ndarray:
    """Read durations or timestamps. Those without an offset are in `zone`, or else must not cross a clock change."""
    if column.dtype.kind == "m":
        return _seconds(column)
    times = pd.Series(pd.DatetimeIndex(column)) if column.dtype.kind == "M" else _parse(table, column)
    if times.dt.tz is None:
        if zone is None:
            problem = f"follows what may be a clock change for daylight saving. {how_to_state_zone}"
            table.refuse(_clock_changes(times), column, problem)
        else:
            times = _in_zone(table, column, times, zone)
    return _seconds(times)


def _in_zone(table: Table, column: pd.Series, times: pd.Series, zone: str) -> pd.Series:
    """In the hour that comes twice, summer time lasts until the clock steps back."""
    summer, winter = (times.dt.tz_localize(zone, np.full(len(times), one), "NaT") for one in (True, False))
    table.refuse(summer.isna(), column, f"does not exist in {zone}")
    steps_back = (times.diff() < -pd.Timedelta(minutes=1)).groupby(times.dt.floor("h"))
    problem = f"comes twice in {zone}, and the order of the rows does not tell which. Add the offsets from UTC"
    table.refuse((summer != winter) & (steps_back.transform("sum") != 1), column, problem)
    return summer.where(steps_back.cumsum() == 0, winter)


def _seconds(times: pd.Series) -> np.ndarray:
    return ((times - times.iloc[0]) / pd.Timedelta(seconds=1)).to_numpy(dtype=float)


def _parse(table: Table, column: pd.Series) -> pd.Series:
    for zone in (None, "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):
            kind = pa.timestamp("ns", zone)
            pa.array(column.iloc[:1]).cast(kind)  # Failing on every row would take long.
            return pa.array(column).cast(kind).to_pandas()
    texts = column
    for pattern, usual in (
        (r"^(\d{8})[ T_-]?(\d\d)(\d\d)(\d\d)(\d{3}|\d{6})$", r"\1 \2:\3:\4.\5"),
        (r"^(\d{8})[ T_-]?(\d\d)(\d\d)(\d\d)", r"\1 \2:\3:\4"),
        (r"^(\d{8})[ T_-]?(\d\d)(\d\d)", r"\1 \2:\3"),
        (r"(\d[ T_]\d\d?)[.h-]?(\d\d)[.m-]?(\d\d)s?(\D|$)", r"\1:\2:\3\4"),
    ):
        if re.search(pattern, texts.iloc[0]):
            texts = texts.str.replace(pattern, usual, regex=True)
    parts = texts.str.extract(_PARTS).fillna("")
    if label := re.search(r"\b(?!GMT)[A-Z]{2,3}T\b", parts["after"].iloc[0]):
        # A zone's letters, such as CST, name no one offset, but do no harm while they stay the same.
        problem = f"is not in {label[0]}, as the first row is. Write offsets from UTC, such as +01:00"
        table.refuse(~matches(parts["after"], f".*{label[0]}.*"), column, problem)
        parts["after"] = parts["after"].str.replace(label[0], "")
    # All but the clock takes few distinct values, so each is read once.
    which, distinct = pd.factorize(parts["before"] + "\n" + parts["after"])
    dates, halves, offsets = zip(*map(_date_half_offset, distinct), strict=True)
    half, offset = np.array(halves)[which], np.array(offsets)[which]
    hour, minute, second = (
        ("0" + parts[name].str.replace(",", ".")).astype("float64[pyarrow]").to_numpy()
        for name in ("hour", "minute", "second")
    )
    if np.nan_to_num(offset).any():
        table.refuse(np.isnan(offset), column, "has no offset from UTC, though other rows have one")
    hour = np.where((half == "") | (hour > 12), hour, hour % 12 + 12 * (half == "p"))
    whole = (hour * _HOUR + minute * 60 - np.nan_to_num(offset)).astype(np.int64)
    clock = (whole * 10**9 + np.round(second * 1e9).astype(np.int64)).astype("timedelta64[ns]")
    times = pd.Series(_days(table, column, pd.Series(dates), which) + clock)
    return times if np.isnan(offset).all() else times.dt.tz_localize("UTC")


def _date_half_offset(text: str) -> tuple[str, str, float]:
    """The date's words, "a" or "p" on a twelve-hour clock, and seconds ahead of UTC or NaN."""
    before, _, after = text.lower().rpartition("\n")
    half, utc, sign, hours, minutes, rest = _AFTER_CLOCK.findall(after)[0]
    offset = int(sign + "1") * (int(hours) * _HOUR + int(minutes or 0) * 60) if sign else 0 if utc else np.nan
    return " ".join(re.findall(r"\d+|[^\W\d年月日]+", re.sub(_IDLE_WORDS, "", f"{before} {rest}"))), half, offset


def _days(table: Table, column: pd.Series, dates: pd.Series, which: np.ndarray) -> np.ndarray:
    """Each row's date, under the layouts that fit all rows. They must agree on the time between rows."""
    dotted = matches(column.iloc[:1], r"\d\d?\. ?\d\d?\..*")[0]  # The day comes before a dot.
    layouts = [layout for layout in (*_DATES, _YEAR_FIRST) if not (dotted and layout.startswith(("%m", "%y")))]
    readings = {layout: pd.to_datetime(dates, format=layout, errors="coerce") for layout in layouts}
    readings = {layout: days.where(days.dt.year.between(1700, 2200)) for layout, days in readings.items()}
    problem = "is neither seconds nor a timestamp with a date, like 2024-01-31 18:15:46.5"
    table.refuse(min((days.isna().to_numpy()[which] for days in readings.values()), key=np.sum), column, problem)
    fitting = {layout: days for layout, days in readings.items() if days.notna().all()}
    spans = {layout: days.max() - days.min() for layout, days in fitting.items()}
    if spans.get(_YEAR_FIRST, min(spans.values())) > min(spans.values()):
        del fitting[_YEAR_FIRST]  # Nearly every 31/01/24 fits this rare layout, which turns days into years.
    differ = np.ptp([_seconds(days) for days in fitting.values()], axis=0) > 0
    table.refuse(differ[which], column, "could have the day or the month first. Write dates as 2024-01-31")
    return next(iter(fitting.values())).to_numpy(dtype="datetime64[ns]")[which]


def _clock_changes(times: pd.Series) -> np.ndarray:
    """Rows after a rare step back, or gap of over an hour, at a time when some zone's clocks did just that."""
    steps = np.diff(_seconds(times), prepend=0)
    forwards = steps if np.sum(steps > 0) >= np.sum(steps < 0) or len(steps) < 4 else -steps
    found = np.zeros(len(times), dtype=bool)
    for low, high, shift in ((-_HOUR - 1, -60, _HOUR), (-_HOUR - 1, -_HOUR / 2, _HOUR), (_HOUR, 2 * _HOUR, -_HOUR)):
        rows = np.flatnonzero((low < forwards) & (forwards < high))
        for row in rows if len(rows) <= _FEW else ():
            middle = (times.iloc[row] - pd.Timedelta(seconds=steps[row] / 2)).to_pydatetime(warn=False)
            local = [middle.replace(tzinfo=zoneinfo.ZoneInfo(name)) for name in _ZONES]
            found[row] = any(one.replace(fold=1).timestamp() - one.timestamp() == shift for one in local)
    return found
