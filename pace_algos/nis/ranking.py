"""The base of schedulers that score (user, server type) pairs and submit their ranks."""

from abc import abstractmethod

import numpy as np

from pace_algos.common.rules import Rule
from pace_algos.nis.instance import Instance, settings_of
from pace_envs.aoi.observation import decode
from pace_envs.compiled import inlined, kernel, mixed

_FLOAT32, _UINT32 = np.dtype(np.float32), np.dtype(np.uint32)
# A sparse hash table has few collisions, each of which costs a mispredicted branch.
_CELLS_PER_SCORE, _FEWEST_CELLS = 8, 512


@inlined
def _cell_of(score: float, ordered: np.ndarray, ranks: np.ndarray) -> np.uint64:
    """Where the hash table `ranks` holds the rank of `score`, or has room for it."""
    last_cell = np.uint64(len(ranks) - 1)
    cell = mixed(np.float64(score + 0.0).view(np.uint64)) & last_cell  # Adding 0 turns −0 into 0.
    while ranks[cell] and ordered[np.uint64(ranks[cell] - 1)] != score:
        cell = (cell + np.uint64(1)) & last_cell
    return cell


@kernel
def _look_up_ranks(scores: np.ndarray, in_order: np.ndarray, scratch: np.ndarray, priorities: np.ndarray) -> None:
    """`scratch` takes the rank of each distinct score in a row, and then the hash table."""
    pairs = scores.shape[1]
    for env in range(len(scores)):
        ordered, last = in_order[env], 0
        for rank in range(1, pairs):
            scratch[np.uint64(last)] = rank
            last += ordered[np.uint64(rank - 1)] != ordered[np.uint64(rank)]
        scratch[last] = pairs
        cells = _FEWEST_CELLS
        while cells < _CELLS_PER_SCORE * last + pairs // 4:
            cells *= 2
        ranks = scratch[pairs : pairs + cells]
        for cell in range(cells):
            ranks[cell] = 0
        for rank in scratch[: last + 1]:
            ranks[_cell_of(ordered[np.uint64(rank - 1)], ordered, ranks)] = rank
        for pair in range(pairs):
            priorities[env, pair] = ranks[_cell_of(scores[env, pair], ordered, ranks)]
        for pair in range(pairs):
            priorities[env, pair] = priorities[env, pair] / np.float32(pairs) if scores[env, pair] >= 0 else -1.0


def to_priorities(scores: np.ndarray) -> np.ndarray:
    """Each score's rank in its row over the row's length, or −1 for a negative score.

    Ranks survive the cast to float32 whatever the scores' size. Equal scores share a rank, which leaves ties to the
    environment's rule. Sorting the values and looking each one up is several times quicker than `argsort`.
    """
    shape, in_order = scores.shape, scores.copy()
    in_order.sort()
    scratch = np.empty(2 * (_CELLS_PER_SCORE + 1) * shape[1] + _FEWEST_CELLS, _UINT32)
    priorities = np.empty(shape, _FLOAT32)
    _look_up_ranks(scores, in_order, scratch, priorities)
    return priorities


class Scheduler(Rule):
    """A rule for `MEC-AoI-v0` that serves the highest scores, and none below 0."""

    def __init__(self, env: Instance):
        self.settings = settings_of(env)
        super().__init__(self.settings)  # type: ignore[arg-type]
        self._users, self._types = self.settings.num_users, self.settings.num_types

    @abstractmethod
    def scores(self, states: np.ndarray) -> np.ndarray:
        """Scores of shape (environments, users, server types), from what `states` returns."""

    def states(self, observations: np.ndarray) -> np.ndarray:
        """Age, progress and server type (0 when idle) as whole floats, each of shape (environments, users)."""
        return decode(observations, self._users, self._types)

    def act(self, observations: np.ndarray) -> np.ndarray:
        scores = self.scores(self.states(observations))
        return to_priorities(scores.reshape(len(observations), self._users * self._types))
