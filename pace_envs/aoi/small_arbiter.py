"""The arbiter for a few users on several server types, under preemption: sort the requests, then grant them.

Sorting by counting takes quadratic time, but in vector instructions and with no branch to mispredict.
"""

import numpy as np

from pace_envs.compiled import inlined

MOST_USERS, MOST_PAIRS = 64, 128
_BLOCK, _AT_ONCE = 32, 8
SCRATCH_LENGTH = MOST_PAIRS + _AT_ONCE
_KEYS, _LARGER, _SORTED = range(3)

# A key holds, from its top: the priority, whether the task is running there, the age, and the user and type, both
# counted down. So no two are equal, and the order is that of `arbiter`.
_TYPE_BITS, _PAIR_BITS, _AGE_BITS = 3, 9, 23
_LAST_PAIR = (1 << _PAIR_BITS) - 1


@inlined
def is_small(age: np.ndarray, types: int) -> bool:
    """Whether the users and their ages fit the keys."""
    if len(age) > MOST_USERS or len(age) * types > MOST_PAIRS:
        return False
    all_ages = 0
    for user in range(len(age)):
        all_ages |= age[user]
    return all_ages < 1 << _AGE_BITS


@inlined
def _write_keys(priority_bits: np.ndarray, age: np.ndarray, server: np.ndarray, types: int, keys: np.ndarray) -> None:
    """A key for each pair, which is 0 where there is no request."""
    for kind in range(types):
        row = keys[np.uint64(kind * len(age)) :]
        for user in range(len(age)):
            bits = np.int64(max(priority_bits[np.uint64(user * types + kind)], 0))
            key = (bits << 1 | np.int64(server[user] == kind + 1)) << _AGE_BITS | age[user]
            row[user] = (key << _PAIR_BITS | _LAST_PAIR - (user << _TYPE_BITS | kind)) if bits else 0


@inlined
def _sort(keys: np.ndarray, count: int, larger: np.ndarray, out: np.ndarray) -> None:
    """Write the first `count` keys, which are positive and distinct, into `out` from the largest down."""
    for position in range(_AT_ONCE):
        keys[np.uint64(count + position)] = 0
    for first in range(0, count, _BLOCK):
        block, counts = keys[np.uint64(first) :], larger[np.uint64(first) :]
        for position in range(_BLOCK):
            counts[position] = 0
        for start in range(0, count, _AT_ONCE):
            # Eight at a time, so that each count is loaded and stored less often.
            rest = keys[np.uint64(start) :]
            a, b, c, d, e, f, g, h = rest[0], rest[1], rest[2], rest[3], rest[4], rest[5], rest[6], rest[7]
            for position in range(_BLOCK):
                key = block[position]
                counts[position] += (a > key) + (b > key) + (c > key) + (d > key)
                counts[position] += (e > key) + (f > key) + (g > key) + (h > key)
    for position in range(count):
        out[np.uint64(larger[position])] = keys[position]


@inlined
def assign_in_order(
    priority_bits: np.ndarray,
    age: np.ndarray,
    server: np.ndarray,
    slots: np.ndarray,
    scratch: np.ndarray,
    assigned: np.ndarray,
) -> None:
    """Fill `assigned`. It needs room for one more than `MOST_USERS`, where refusals go."""
    keys, types = scratch[_KEYS], len(slots)
    if types == 2:
        _write_keys(priority_bits, age, server, 2, scratch[_SORTED])  # A known stride lets the loads be vectors.
    else:
        _write_keys(priority_bits, age, server, types, scratch[_SORTED])
    requests = 0
    for position in range(len(age) * types):
        keys[np.uint64(requests)] = key = scratch[_SORTED, position]
        requests += key > 0
    _sort(keys, requests, scratch[_LARGER], scratch[_SORTED])
    # To stay in registers, the free slots are a byte for each type, and the waiting users a bit each.
    free, waiting = 0, -1
    for kind in range(types):
        free |= min(slots[kind], MOST_USERS) << 8 * kind
    for user in range(len(age)):
        assigned[user] = 0
    for position in range(requests):
        pair = ~scratch[_SORTED, position] & _LAST_PAIR
        user, kind = pair >> _TYPE_BITS, pair & (1 << _TYPE_BITS) - 1
        granted = waiting >> user & np.int64(free & 255 << 8 * kind != 0)
        free -= granted << 8 * kind
        waiting ^= granted << user
        assigned[np.uint64(user if granted else MOST_USERS)] = kind + 1
        if not free:
            break
