"""Which of a table's columns holds each role of a workload, and in which unit."""

import re
import unicodedata
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from pace_envs import checks
from pace_envs.tables import Table

ROLES = ("time", "size", "user", "cycles")
BASE_UNITS = {"time": "seconds", "size": "bits", "cycles": "cycles"}

# Without their units, best first. Columns that tie are refused.
_USUAL_NAMES = {
    "time": (
        "time",
        "arrival arrivaltime arrivedat submittime submissiontime",
        "timestamp ts datetime timelocal timeiso8601 eventtime createdat unixtime t",
        "starttime",
    ),
    "size": (
        "size",
        "requestsize payload payloadsize datasize inputsize tasksize filesize contentlength bodysent sent"
        " request response responsesize",
    ),
    "user": ("user", "userid username", "client clientid", "deviceid", "clientip remoteaddr"),
    "cycles": ("cycles", "cpu"),
}
_ONLY_WITH_A_UNIT = {"t", "payload", "sent", "request", "response", "cpu"}
_UNIT_ONLY_IF_LAST = {"s", "h", "b", "us", "min", "second", "hour", "day"}
_PREFIXES = {"": 1, "k kilo": 10**3, "m mega": 10**6, "g giga": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
_SECONDS: dict[str, int | Fraction] = {
    "s sec second": 1,
    "ms msec milli millisecond": Fraction(1, 10**3),
    "us μs usec micro microsecond": Fraction(1, 10**6),
    "ns nsec nano nanosecond": Fraction(1, 10**9),
    "min minute": 60,
    "h hr hour": 3600,
    "day": 86_400,
}


def _prefixed(units: dict[str, int]) -> dict[str, int]:
    prefixes = {name: factor for names, factor in _PREFIXES.items() for name in names.split(" ")}
    return {prefix + unit: factor * size for prefix, factor in prefixes.items() for unit, size in units.items()}


_UNITS: dict[str, Mapping[str, int | Fraction]] = {
    "time": {
        name + plural: factor
        for names, factor in _SECONDS.items()
        for name in names.split()
        for plural in ("", "s" * (len(name) > 2))
    },
    "size": _prefixed({"bit": 1, "bits": 1, "b": 8, "byte": 8, "bytes": 8, "octets": 8}),
    "cycles": _prefixed({"cycle": 1, "cycles": 1}),
    "user": {},
}


def key(name: Any) -> str:
    return unicodedata.normalize("NFKC", str(name)).strip().casefold()


def how_to_name(role: str, name: str = "NAME") -> str:
    return f"workload_columns={{{role!r}: {name if name.isupper() else repr(name)}}} (--column {role}={name})"


def how_to_state(role: str, unit: str) -> str:
    return f"workload_units={{{role!r}: {unit!r}}} (--unit {role}={unit})"


def by_role(setting: str, given: Any, roles: Any) -> dict[str, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise ValueError(f"{setting} must be a mapping with keys among {', '.join(roles)}, got {given!r}.")
    checks.known_names(given or {}, roles, f"key of {setting}")
    return dict(given or {})


def factor(role: str, unit: Any) -> Fraction:
    """Seconds, bits or cycles in one `unit`, which is a name or that number itself."""
    if key(unit) in _UNITS[role] and not re.fullmatch("b|[KMG]b", str(unit)):
        return Fraction(_UNITS[role][key(unit)])
    try:
        return Fraction(str(checks.number("", float(str(unit)), 1e-20, 1e20)))
    except ValueError:
        names = {"time": "s, ms, us, ns, min, h, days", "size": "bits, kbit, Mbit, bytes, kB, MB, GB, KiB, MiB"}
        raise ValueError(
            f"{unit!r} is not a clear unit of {role}. With {how_to_state(role, 'UNIT')}, give one of "
            f"{names.get(role, 'cycles, Mcycles, Gcycles')}, or the {BASE_UNITS[role]} in one unit as a number above 0."
        ) from None


def stem_and_unit(role: str, name: str) -> tuple[str, str | None]:
    """`bodyBytesSent` is ("bodysent", "Bytes"). What follows "of" or "since" is no unit: `time_of_day`."""
    spaced = re.sub(r"(?<=[a-z]{2}|In)(?=[A-Z])|[\W_]+", " ", unicodedata.normalize("NFKC", name))
    spaced = re.sub(r"(?i)\b([kmg]|kilo|mega|giga|milli|micro|nano) (?=b[iy]t|sec|cycle)", r"\1", spaced)
    head, *tail = re.split(r"(?i) (?:of|since|per) ", spaced)
    words = [word for word in head.split() if key(word) not in ("in", "utc")]
    units = (
        word
        for word in words
        if key(word) in _UNITS[role] and (key(word) not in _UNIT_ONLY_IF_LAST or word == words[-1]) and len(name) > 1
    )
    unit = next(units, None)
    stem = [key(word) for word in words + tail if word != unit]
    if role == "size" and unit is None and re.search("bytes|contentlength", "".join(stem)):
        unit = "bytes"
    return "".join(stem), unit


def _rank(role: str, name: str) -> int | None:
    """How usual a name is for a role: lower is better."""
    if key(name) == role:
        return -1
    stem, unit = stem_and_unit(role, name)
    if not stem and unit:
        # `bytes` is a size, but `seconds` or `hour` need not be when a task arrived.
        return None if role == "time" else 1
    if stem in _ONLY_WITH_A_UNIT and not unit:
        return None
    return next((rank for rank, names in enumerate(_USUAL_NAMES[role]) if stem in names.split()), None)


def is_header(cells: list[str], given: Mapping[str, Any]) -> bool:
    """Whether the cells name both the time and the size."""

    def names(cell: str, role: str) -> bool:
        if role not in given:
            return _rank(role, cell) is not None
        return key(cell) in map(key, (given[role], *str(given[role]).split("*")))

    return all(any(names(cell, role) for cell in cells if 0 < len(cell) < 200) for role in ("time", "size"))


def find_columns(table: Table, given: Mapping[str, Any]) -> dict[str, list[int]]:
    """The positions of the columns whose product is each role. `user` and `cycles` may be absent."""
    names, width, source = table.names, table.rows.shape[1], table.source
    keys = [key(name) for name in names or ()]

    def missing(role: str, name: Any) -> ValueError:
        if names is None:
            return ValueError(
                f"{source}: the header is missing, so there is no column {name!r}. Add one, or give each column's "
                f"position from 1 to {width} with {how_to_name(role, 'POSITION')}."
            )
        return ValueError(
            f"{source} has no column {name!r}; it has {', '.join(names)[:300]!r}. "
            f"Give a name, or a position from 1, with {how_to_name(role)}."
        )

    def position(role: str, name: Any) -> int:
        if keys.count(key(name)) > 1:
            raise ValueError(f"{source} has more than one column named {name!r}. Use {how_to_name(role, 'POSITION')}.")
        if key(name) in keys:
            return keys.index(key(name))
        if key(name).isdecimal() and 1 <= int(key(name)) <= width:
            return int(key(name)) - 1
        raise missing(role, name)

    found = {}
    for role, name in given.items():
        if name not in (None, ""):
            is_product = role in ("size", "cycles") and key(name) not in keys
            found[role] = [position(role, part) for part in (str(name).split("*") if is_product else [name])]
    taken = {at for positions in found.values() for at in positions}
    for role in (role for role in ROLES if role not in given):
        ranks = {at: _rank(role, name) for at, name in enumerate(names or ()) if at not in taken or keys[at] == role}
        best = min((rank for rank in ranks.values() if rank is not None), default=None)
        if best is not None and names:
            found[role] = [at for at, rank in ranks.items() if rank == best]
            position(role, keys[found[role][0]])  # Refuses a name that comes twice.
            if len(found[role]) > 1:
                options = " or ".join(repr(names[at]) for at in found[role])
                raise ValueError(f"{source}: {role} could be {options}. Choose with {how_to_name(role)}.")
    for role in ("time", "size"):
        if role not in found:
            raise missing(role, role)
    return {role: found[role] for role in ROLES if role in found}
