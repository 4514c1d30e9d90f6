"""Disjoint blocks of environment seeds.

A vector environment seeded `s` uses the streams `s`, `s + 1`, …, so runs seeded 0 and 1 would share nearly all of
theirs. Each run therefore takes a block of its own, and evaluation takes blocks that no run can reach.
"""

from typing import Any

from pace_envs import checks
from pace_envs.simulator import MAX_ENVS

MAX_EPISODES = 2**20
_TRAINING_END = 2**31 - 1  # A prime, so that seeds too large for a block of their own still spread out.
_EVALUATION_START = 2**31

TUNING_SEED = 1000
"""Evaluation seeds from here on are for choosing hyperparameters and checkpoints; reported results use lower ones."""


def training_seed(seed: int) -> int:
    """The first environment seed of the run with this seed. Blocks are disjoint for seeds below 32,767."""
    return checks.integer("seed", seed) * MAX_ENVS % _TRAINING_END


def any_training_seed(generator: Any) -> int:
    """The first environment seed of a batch, anywhere below those of evaluation."""
    return int(generator.integers(_EVALUATION_START - MAX_ENVS))


def evaluation_seed(seed: int) -> int:
    """The seed of the first episode of the evaluation with this seed; episode `i` takes that plus `i`."""
    return _EVALUATION_START + checks.integer("The evaluation seed", seed, 0, 2047) * MAX_EPISODES
