"""The base of schedulers that score (user, server type) pairs and submit their ranks."""

from abc import abstractmethod

import numpy as np

from pace_algos.common.rules import Rule
from pace_algos.nis.instance import Instance, settings_of
from pace_envs.aoi.observation import decode
from pace_envs.compiled import kernel, mixed

# Up to here, comparing all pairs of scores is quicker than sorting them.
_COUNTING_LIMIT = 128
# From here on, users in equal states usually leave so few distinct scores that it pays to sort only those.
_TALLYING_FROM = 4096
_MOST_CELLS = 2**15


@kernel
def _rank_by_counting(scores: np.ndarray, priorities: np.ndarray) -> None:
    pairs = scores.shape[1]
    for env in range(len(scores)):
        row = scores[env]
        for pair in range(pairs):
            score, rank = row[pair], 0
            for other in range(pairs):
                rank += row[other] <= score
            priorities[env, pair] = rank / pairs if score >= 0 else -1.0


@kernel
def _rank_in_order(scores: np.ndarray, order: np.ndarray, priorities: np.ndarray) -> None:
    pairs = scores.shape[1]
    for env in range(len(scores)):
        rank, above = pairs, np.inf
        for place in range(pairs - 1, -1, -1):
            score = scores[env, order[env, place]]
            rank, above = (rank if score == above else place + 1), score
            priorities[env, order[env, place]] = rank / pairs if score >= 0 else -1.0


@kernel
def _tally(scores: np.ndarray, values: np.ndarray, counts: np.ndarray, cells: np.ndarray) -> bool:
    """Count equal scores in a hash table, and note each one's cell. Gives up once the table is half full."""
    last_cell, room = np.uint64(len(values) - 1), len(values) // 2
    for pair in range(len(scores)):
        score = scores[pair] + 0.0  # Turns −0 into 0.
        cell = mixed(np.float64(score).view(np.uint64)) & last_cell
        while counts[cell] and values[cell] != score:
            cell = (cell + np.uint64(1)) & last_cell
        if not counts[cell]:
            values[cell], room = score, room - 1
            if not room:
                return False
        counts[cell] += 1
        cells[pair] = cell
    return True


def _rank_distinct(scores: np.ndarray, priorities: np.ndarray) -> bool:
    """Rank one row, unless too many of its scores differ."""
    size = min(1 << (len(scores) // 4).bit_length(), _MOST_CELLS)
    values, counts, cells = np.empty(size), np.zeros(size, dtype=np.int32), np.empty(len(scores), dtype=np.intp)
    if not _tally(scores, values, counts, cells):
        return False
    used = np.flatnonzero(counts)
    used = used[values[used].argsort()]
    by_cell = np.empty(size, dtype=np.float32)
    by_cell[used] = np.where(values[used] >= 0, counts[used].cumsum() / len(scores), -1.0)
    by_cell.take(cells, out=priorities, mode="clip")
    return True


def to_priorities(scores: np.ndarray) -> np.ndarray:
    """Each score's rank in its row over the row's length, or −1 for a negative score.

    Ranks survive the cast to float32 whatever the scores' size. Equal scores share a rank, which leaves ties to the
    environment's rule.
    """
    priorities = np.empty(scores.shape, dtype=np.float32)
    if scores.shape[1] <= _COUNTING_LIMIT:
        _rank_by_counting(scores, priorities)
    elif scores.shape[1] < _TALLYING_FROM or not all(map(_rank_distinct, scores, priorities)):
        _rank_in_order(scores, scores.argsort(axis=1), priorities)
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
