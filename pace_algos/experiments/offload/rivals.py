"""The baselines that need tuning or training. Each is chosen on tuning episodes."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import LinearSchedule

from pace_algos.baselines import LinUCB, ParetoQ, PricedGreedy, RandomMix
from pace_algos.baselines import offload_hindsight as hindsight
from pace_algos.common.files import read_json, write_json
from pace_algos.common.vec_env import make_vec_env
from pace_algos.evaluation.arena import Arena
from pace_algos.experiments.offload.budget import Budget
from pace_algos.families.offload import STANDARD_SERVERS
from pace_algos.families.offload.episodes import MO_ID, Episodes, play_weights
from pace_algos.families.offload.scorer import OffloadScorer
from pace_algos.families.offload.tuning import Trial
from pace_algos.policies import MaskablePPOOffloadPolicy
from pace_algos.seeds import TUNING_SEED, evaluation_seed, training_seed
from pace_envs import checks

STANDARD: dict[str, Any] = {"num_edges": STANDARD_SERVERS}
_CURVE_POINTS = 10


def tuning_scorer(budget: Budget) -> OffloadScorer:
    return OffloadScorer(Arena(MO_ID, STANDARD), budget.curve_episodes, TUNING_SEED, budget.weights)


class Curve(BaseCallback):
    """Measures the cost ratio on tuning episodes at intervals, into a file that outlasts interruptions."""

    def __init__(self, scorer: OffloadScorer, steps: int, file: Path):
        super().__init__()
        self.scorer, self.interval, self.file = scorer, max(steps // _CURVE_POINTS, 1), file
        self.points: list[Any] = read_json(file)["points"] if file.exists() else []

    def _on_training_start(self) -> None:
        self.points = [point for point in self.points if point[0] < self.num_timesteps]
        self._measure()

    def _on_step(self) -> bool:
        if self.num_timesteps // self.interval > self.points[-1][0] // self.interval:
            self._measure()
        return True

    def _measure(self) -> None:
        self.points.append((self.num_timesteps, self.scorer(self.model).cost_ratio.mean))
        write_json(self.file, {"points": self.points})


class _Replay:
    """Takes each episode's planned actions in turn."""

    def __init__(self, plans: np.ndarray):
        self.steps = iter(plans.T)

    def predict(self, observations: Any) -> np.ndarray:
        return next(self.steps)


def play_in_hindsight(
    planner: hindsight.Planner, arena: Arena, weights: Sequence[float], episodes: int, seed: int
) -> Episodes:
    """Plan each episode at each weight, and score the plans by replaying them in the environment."""
    assert arena.native is not None
    envs: Any = arena.native.batch(len(weights))
    checks.integer("num_tasks, for a search in hindsight,", envs.settings.num_tasks, 1, hindsight.MAX_PLANNED_TASKS)
    plans = []
    for episode in range(episodes):
        known, starts = hindsight.record_episode(envs, weights, evaluation_seed(seed) + episode)
        plans.append(planner(known, np.array(weights, dtype=float), starts))
    by_weight = zip(weights, np.swapaxes(plans, 0, 1), strict=True)
    return Episodes.joined([play_weights(_Replay(own), arena, [w], episodes, seed) for w, own in by_weight])


class Rivals:
    """`notes` gets what the tuning tried and found."""

    def __init__(self, budget: Budget, seed: int, run_seed: int, folder: Path):
        self.budget, self.seed, self.run_seed, self.folder = budget, seed, run_seed, folder
        self.arena, self.scorer = Arena(MO_ID, STANDARD), tuning_scorer(budget)
        self.trial = Trial(self.arena)
        self.notes: dict[str, Any] = {}

    def _best(self, candidates: list[Any], played_with: Callable[[Any], Episodes]) -> Any:
        self.notes["tuning"] = [(one, self.scorer.score(played_with(one)).cost_ratio.mean) for one in candidates]
        return min(self.notes["tuning"], key=lambda entry: entry[1])[0]

    def priced_greedy(self) -> PricedGreedy:
        tuned = PricedGreedy.tuned(self.trial, self.budget.weights, self.budget.price_tasks, rounds=16)
        self.notes["tuning"] = tuned.prices
        return tuned

    def random_mix(self) -> RandomMix:
        return RandomMix.tuned(self.trial, self.budget.weights, self.budget.tuning_episodes, self.budget.mix_steps)

    def linucb(self) -> LinUCB:
        def learned(exploration: float) -> LinUCB:
            envs = gym.make_vec(MO_ID, 64, **STANDARD)
            return LinUCB(envs, exploration).learn(envs, self.budget.bandit_steps, self.run_seed)

        return learned(self._best([0.1, 1.0, 10.0], lambda value: self.scorer.play(learned(value))))

    def pareto_q(self) -> ParetoQ:
        def learned(settings: list[float], share: int = 1) -> ParetoQ:
            envs = gym.make_vec(MO_ID, 256, **STANDARD)
            return ParetoQ(envs, self.budget.weights, *settings).learn(
                envs, share * self.budget.table_steps, self.run_seed
            )

        grid = [[gamma, exploration] for gamma in (0.0, 0.5, 0.8, 0.9) for exploration in (0.1, 0.3)]
        return learned(self._best(grid, lambda settings: self.scorer.play(learned(settings))), share=4)

    def maskable_ppo(self, is_per_target: bool) -> MaskablePPO:
        def learned(settings: dict[str, float], steps: int, callback: BaseCallback | None = None) -> MaskablePPO:
            venv = make_vec_env(MO_ID, min(256, steps // 8), **STANDARD)
            n_steps = min(32, max(steps // venv.num_envs, 2))
            model = MaskablePPO(
                MaskablePPOOffloadPolicy if is_per_target else "MultiInputPolicy",
                venv,
                LinearSchedule(settings["learning_rate"], 0.0, 1.0),
                n_steps=n_steps,
                batch_size=min(1024, n_steps * venv.num_envs),
                n_epochs=3,
                gamma=settings["gamma"],
                gae_lambda=settings["gae_lambda"],
                policy_kwargs={} if is_per_target else {"net_arch": [128, 128], "activation_fn": torch.nn.ReLU},
                seed=self.run_seed,
                device="cpu",
            )
            venv.seed(training_seed(self.run_seed))
            return model.learn(steps, callback)

        steps = self.budget.sac_steps if is_per_target else self.budget.ppo_steps
        grid = [
            {"learning_rate": rate, "gamma": gamma, "gae_lambda": smoothing}
            for rate in (1e-3, 3e-3)
            for gamma, smoothing in ((0.5, 0.5), (0.9, 0.7), (0.98, 0.9))
        ]
        best = self._best(grid, lambda settings: self.scorer.play(learned(settings, steps // 10)))
        start, curve = time.process_time(), Curve(self.scorer, steps, self.folder / "curve.json")
        model = learned(best, steps, curve)
        self.notes |= {"cpu_seconds": time.process_time() - start, "curve": curve.points}
        return model

    def annealing(self, moves: int) -> Episodes:
        return self._searched(
            lambda temperature: hindsight.annealing(moves, temperature, self.seed), [0.1, 0.3, 0.6, 1.2]
        )

    def nsga2(self) -> Episodes:
        generations = self.budget.generations
        return self._searched(
            lambda value: hindsight.nsga2(generations, mutations=value, seed=self.seed), [0.5, 1.0, 2.0]
        )

    def _searched(self, planner_with: Callable[[float], hindsight.Planner], candidates: list[float]) -> Episodes:
        def played(value: float, episodes: int = 2, seed: int = TUNING_SEED) -> Episodes:
            return play_in_hindsight(planner_with(value), self.arena, self.budget.weights, episodes, seed)

        return played(self._best(candidates, played), self.budget.hindsight_episodes, self.seed)
