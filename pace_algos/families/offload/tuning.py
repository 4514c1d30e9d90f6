"""Tuning rules for a site, on episodes that no evaluation meets."""

from typing import Any

import numpy as np

from pace_algos.baselines import PricedGreedy
from pace_algos.evaluation.arena import Arena
from pace_algos.evaluation.episodes import EpisodeMeter, play
from pace_algos.families.offload.episodes import MO_ID, settings_of
from pace_algos.families.offload.scorer import with_dict_spaces
from pace_algos.seeds import TUNING_SEED
from pace_envs.offload.state import bytes_per_env

QUICK_TASKS = 800_000
"""What a comparison spends on tuning. It takes under a second."""
_LONGEST_EPISODE = 1_000
_MOST_BYTES = 2**30


class _SumMeter(EpisodeMeter):
    def __init__(self, simulator: Any):
        super().__init__(simulator)
        self.sums = np.zeros((simulator.num_envs, 2))

    def prepare(self, index: int, case: float) -> None:
        self.simulator.state.sites["pinned_preference"][index] = case

    def clear(self, indices: np.ndarray) -> None:
        self.sums[indices] = 0

    def after_step(self) -> None:
        self.sums -= self.simulator.arrays.reward_vector

    def figures(self, index: int) -> dict[str, Any]:
        return {"latency": self.sums.item(index, 0), "energy": self.sums.item(index, 1)}


class Trial:
    """Pieces of a site's episodes, without its wrappers, on which candidates can be tried."""

    def __init__(self, arena: Arena):
        bare = arena.bare()
        assert bare.native is not None
        unused = ("preference", "cost_limit", "deadline", "max_episode_steps", "histogram_bins")
        site = {name: value for name, value in bare.settings.items() if name not in unused}
        whole = settings_of(bare)
        self.tasks = min(whole.num_tasks or 0, bare.settings.get("max_episode_steps", np.inf), _LONGEST_EPISODE)
        site |= {"num_tasks": self.tasks, "num_edges": whole.num_edges, "histogram_bins": 1}
        self.arena = Arena(MO_ID, site | bare.native.loaded)
        self.site, self.env = with_dict_spaces(arena), self.arena.env
        self.most_episodes = max(_MOST_BYTES // bytes_per_env(settings_of(self.arena)), 1)

    def outcomes(self, policy: Any, weights: Any, episodes: int, block: int = 0) -> np.ndarray:
        """Mean latency and energy per task at each weight, in T0 and E0. The batch has `episodes` rows for each."""
        rows = len(weights) * episodes
        table = play(policy, self.arena, episodes, TUNING_SEED + block, meter=_SumMeter, cases=weights, at_once=rows)
        return table[["latency", "energy"]].to_numpy().reshape(len(weights), episodes, 2).mean(axis=1) / self.tasks


def within_budget(trial: Trial, rule: PricedGreedy, energy_per_task: float) -> PricedGreedy:
    """`rule` at the highest weight on latency that keeps to a budget, or else at the lowest."""
    weights = np.linspace(0, 1, 21)
    for block in range(2):
        episodes = max(min(QUICK_TASKS // 8 // trial.tasks, trial.most_episodes) // len(weights), 1)
        energy = trial.outcomes(PricedGreedy(trial.env, rule.weights, rule.prices), weights, episodes, block)[:, 1]
        found = np.interp(energy_per_task, np.maximum.accumulate(energy), weights)
        weights = np.linspace(max(found - 0.05, 0), min(found + 0.05, 1), 4)
    return PricedGreedy(trial.site, rule.weights, rule.prices, preference=round(float(found), 3))
