"""Who gets the slots: priorities in, a server type per user out, in time linear in the number of users.

Server types count from 1 here, and 0 means unserved. Loops multiply by conditions where they could branch, since
the processor cannot predict them.
"""

from typing import Any

import numpy as np

from pace_envs.compiled import inlined

SCRATCH_ROWS = 6
_KEYS, _CHOICES, _BEST, _FREE = range(2, SCRATCH_ROWS)  # Rows 0 and 1 belong to `nth_largest`.
_FEW, _AT_ONCE = 32, 8
MIN_SCRATCH_LENGTH = _FEW + _AT_ONCE


@inlined
def _sort_key(priority_bits: int, is_running: bool, age: int) -> int:
    """One integer that orders requests by priority, then running first, then age; 0 where there is no request.

    The bits of positive floats are ordered like the floats, and those of the others are not positive.
    """
    key = (np.int64(priority_bits) << 32) | (np.int64(is_running) << 31) | age
    return int(key * (priority_bits > 0))


@inlined
def nth_largest(scratch: np.ndarray, count: int, n: int) -> tuple[Any, int]:
    """The n-th largest of the first `count` entries of row 0, and how many of the top n equal it.

    This is quickselect, for entries that are not negative. It overwrites rows 0 and 1.
    """
    row = 0
    while count > _FEW:
        # Keys come in long sorted runs, on which a pivot from a fixed place could take quadratic time.
        pivot = scratch[row, ((count * 2654435761 + n * 40503) & 0xFFFF) * count >> 16]
        larger = smaller = 0
        for position in range(count):
            # Each key goes to both sides, and stays on the one whose count grows.
            key = scratch[row, np.uint64(position)]
            scratch[1 - row, np.uint64(larger)] = key
            scratch[row, np.uint64(smaller)] = key
            larger += key > pivot
            smaller += key < pivot
        if n <= larger:
            row, count = 1 - row, larger
        elif n <= count - smaller:
            return pivot, n - larger
        else:
            n, count = n - (count - smaller), smaller
    return _nth_of_few(scratch[row], count, n, scratch[1 - row])


@inlined
def _nth_of_few(keys: np.ndarray, count: int, n: int, larger: np.ndarray) -> tuple[Any, int]:
    """Counts the larger keys of each. Loops of fixed length become a few vector instructions."""
    for position in range(_AT_ONCE):
        keys[np.uint64(count + position)] = 0
    for position in range(_FEW):
        larger[position] = 0
    for start in range(0, count, _AT_ONCE):
        others = keys[np.uint64(start) :]
        for position in range(_FEW):
            above = 0
            for other in range(_AT_ONCE):
                above += others[other] > keys[position]
            larger[position] += above
    found = 0
    for position in range(_FEW):
        found = max(found, (int(larger[position]) * _FEW + position) * ((larger[position] < n) & (position < count)))
    return keys[found % _FEW], n - found // _FEW


@inlined
def _cut_off(scratch: np.ndarray, users: int, free: int) -> tuple[int, int]:
    """Where `free` slots run out: at which key, and after which user with that key. The key is 0 if they last."""
    keys = scratch[_KEYS]
    if free == 1:
        last_key, admitted = 0, 1
        for user in range(users):
            last_key = max(last_key, keys[user])
    else:
        requests = 0
        for user in range(users):
            key = keys[user]
            scratch[0, np.uint64(requests)] = key
            requests += key > 0
        if requests <= free:
            return 0, -1
        last_key, tied = nth_largest(scratch, requests, free + 1)
        admitted = tied - 1
    last_user = -1
    while admitted and last_key:
        last_user += 1
        admitted -= keys[np.uint64(last_user)] == last_key
    return last_key, last_user


@inlined
def _is_admitted(key: int, user: int, last_key: int, last_user: int) -> bool:
    return key + (user <= last_user) > last_key


@inlined
def assign_one_type(
    priority_bits: np.ndarray,
    age: np.ndarray,
    server: np.ndarray,
    slots: int,
    preemptive: bool,
    scratch: np.ndarray,
    assigned: np.ndarray,
) -> None:
    """Fill `assigned` when all slots are alike. `server` is where each user's task is running."""
    keys = scratch[_KEYS]
    free = slots
    for user in range(len(age)):
        kept = 0 if preemptive else server[user]
        key = _sort_key(priority_bits[user], server[user] > 0, age[user])
        keys[user] = 0 if kept else key
        assigned[user] = kept
        free -= kept
    if free > 0:
        last_key, last_user = _cut_off(scratch, len(age), free)
        for user in range(len(age)):
            assigned[user] |= _is_admitted(keys[user], user, last_key, last_user)


@inlined
def assign_several_types(
    priority_bits: np.ndarray,
    age: np.ndarray,
    server: np.ndarray,
    slots: np.ndarray,
    preemptive: bool,
    scratch: np.ndarray,
    assigned: np.ndarray,
) -> None:
    """Fill `assigned` as if (user, type) pairs were matched greedily from the top, but without sorting them.

    Until a type fills up, every user gets its first choice. So the type that fills first is settled by first
    choices alone; it closes, and the remaining users choose again.
    """
    users, types = len(age), len(slots)
    keys, choices, best, free = scratch[_KEYS], scratch[_CHOICES], scratch[_BEST], scratch[_FREE]
    for user in range(users):
        assigned[user] = 0 if preemptive else server[user]
    open_types = 0
    for kind in range(1, types + 1):
        free[kind] = slots[kind - 1] - (0 if preemptive else _users_on(kind, assigned[:users]))
        open_types += free[kind] > 0
    while open_types:
        for user in range(users):
            choices[user] = best[user] = 0
        for kind in range(1, types + 1):
            if free[kind] > 0:
                for user in range(users):
                    bits = priority_bits[np.uint64(user * types + kind - 1)]
                    key = _sort_key(bits, server[user] == kind, age[user]) * (assigned[user] == 0)
                    choices[user] = max(choices[user], kind * (key > best[user]))
                    best[user] = max(best[user], key)
        first_full, first_key, first_user = 0, 0, -1
        for kind in range(1, types + 1):
            if free[kind] > 0:
                for user in range(users):
                    keys[user] = best[user] * (choices[user] == kind)
                last_key, last_user = _cut_off(scratch, users, free[kind])
                if last_key > 0 and _is_admitted(last_key, last_user, first_key, first_user):
                    first_full, first_key, first_user = kind, last_key, last_user
        for user in range(users):
            assigned[user] |= choices[user] * _is_admitted(best[user], user, first_key, first_user)
        if first_full == 0:
            return
        free[first_full] = open_types = 0
        for kind in range(1, types + 1):
            if free[kind] > 0:
                free[kind] = slots[kind - 1] - _users_on(kind, assigned[:users])
                open_types += free[kind] > 0


@inlined
def _users_on(kind: int, assigned: np.ndarray) -> int:
    count = 0
    for user in range(len(assigned)):
        count += assigned[user] == kind
    return count
