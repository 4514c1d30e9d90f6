"""From the state to the observation and back.

Observations are float64, since float32 logarithms stop telling neighbouring ages apart at about a million.
"""

import math

import numpy as np

from pace_envs.aoi.settings import MAX_AGE
from pace_envs.compiled import inlined, kernel

AGE, PROGRESS, SERVER = range(3)
"""The blocks of an observation, and the rows of a decoded state."""

# Looking a logarithm up is several times quicker than computing it. numba freezes this table into the code.
_TABLE_SIZE = 4096
_LOG1P = np.array([math.log1p(count) for count in range(_TABLE_SIZE)])
_SERIES = tuple(1 / (math.factorial(order) * 256**order) for order in range(8, -1, -1))


@inlined
def _write_log1p(counts: np.ndarray, observation: np.ndarray, start: int) -> None:
    for user in range(len(counts)):
        count = np.uint64(counts[user])
        observation[np.uint64(start + user)] = _LOG1P[count] if count < np.uint64(_TABLE_SIZE) else math.log1p(count)


@inlined
def encode(age: np.ndarray, progress: np.ndarray, server: np.ndarray, observation: np.ndarray) -> None:
    """Write one environment's observation."""
    users = len(age)
    _write_log1p(age, observation, AGE * users)
    _write_log1p(progress, observation, PROGRESS * users)
    for user in range(len(observation) - SERVER * users):
        observation[np.uint64(SERVER * users + user)] = server[user]


def decode(observations: np.ndarray, users: int, types: int) -> np.ndarray:
    """Age, progress and server type as whole floats, each of shape (environments, users)."""
    width = users * (2 if types == 1 else 3)
    if observations.shape[1:] != (width,):
        raise ValueError(f"Expected a batch of observations of shape ({width},), got {observations.shape}.")
    states = np.empty((3, len(observations), users))
    if not _fill_states(observations, types, states):
        raise ValueError(
            "This is not an observation of MEC-AoI-v0: it must hold log1p of whole numbers, with each age above its "
            "task's progress. Schedulers cannot read NaN or normalised observations."
        )
    return states


@inlined
def _exp(x: float) -> float:
    """Taylor's series at x / 256, squared eight times. Unlike numba's exp it becomes vector instructions.

    For the logarithm of any age, it is off by less than 0.01.
    """
    value = _SERIES[0]
    for coefficient in _SERIES[1:]:
        value = value * x + coefficient
    for _ in range(8):
        value *= value
    return value


@inlined
def _round_counts(logarithms: np.ndarray, counts: np.ndarray) -> bool:
    """Fill `counts`, and say whether they were whole. An observation that went through float32 is close enough."""
    are_whole = True
    for user in range(len(counts)):
        value = _exp(logarithms[user])
        counts[user] = np.rint(value) - 1
        are_whole &= (abs(value - np.rint(value)) <= 1e-5 * value) & (value <= 2 * MAX_AGE) & (logarithms[user] > -1)
    return are_whole


@kernel
def _fill_states(observations: np.ndarray, types: int, states: np.ndarray) -> bool:
    users, is_valid = states.shape[2], True
    for env in range(len(observations)):
        age, progress, server = states[AGE, env], states[PROGRESS, env], states[SERVER, env]
        is_valid &= _round_counts(observations[env, AGE * users :], age)
        is_valid &= _round_counts(observations[env, PROGRESS * users :], progress)
        shown = observations[env, SERVER * users :]
        for user in range(users):
            server[user] = shown[user] if types > 1 else min(progress[user], 1.0)
        for user in range(users):
            is_valid &= (progress[user] >= 0) & (progress[user] < age[user])
            is_valid &= (server[user] >= 0) & (server[user] <= types) & ((server[user] >= 1) == (progress[user] > 0))
    return is_valid
