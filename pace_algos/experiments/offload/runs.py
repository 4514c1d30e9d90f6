"""The runs of `pace reproduce offload`. Each is done once, and kept in a folder of its own."""

import dataclasses
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import LinearSchedule

from pace_algos.baselines import offload_hindsight as hindsight
from pace_algos.baselines.offload import Greedy
from pace_algos.baselines.offload_learned import LinUCB, ParetoQ
from pace_algos.baselines.offload_tuned import PricedGreedy, RandomMix
from pace_algos.common.files import atomic_path, read_json, reading, stored, write_json
from pace_algos.common.vec_env import make_vec_env
from pace_algos.evaluation.offload import STANDARD_WEIGHTS, Evaluator, OffloadResult
from pace_algos.evaluation.offload_episodes import CONSTRAINED_ID, MO_ID, Episodes, Trial, play
from pace_algos.families.offload import CONSTRAINED_STEPS, SAC_STEPS, simple_baselines
from pace_algos.jobs.training import Run, train
from pace_algos.runs.policy_files import SHIPPED_FOLDER, load_pretrained
from pace_algos.runs.workers import Task
from pace_algos.seeds import TUNING_SEED, training_seed
from pace_envs.extras import require

STANDARD: dict[str, Any] = {"num_edges": 6}
RUN_SEEDS = 3
POOLED = "Pooled head, no greedy start"
SPECIALISED: dict[str, dict[str, Any]] = {
    "9 servers": {"num_edges": 9},
    "10 servers": {"num_edges": 10},
    "Edges up to 25% slower": {"num_edges": 6, "edge_freq": (0.75 * 1.75e9, 1.75e9)},
    "Edges up to 25% faster": {"num_edges": 6, "edge_freq": (2.25e9, 1.25 * 2.25e9)},
}
_ABLATIONS = {
    POOLED: {"pooled_head": True, "greedy_start": False},
    "No greedy start": {"greedy_start": False},
    "No histogram": {"histogram": False},
}
_CURVE_POINTS = 10


@dataclass(frozen=True)
class Budget:
    """How much each part gets. Steps are transitions."""

    weights: tuple[float, ...] = STANDARD_WEIGHTS
    episodes: int = 1000
    hindsight_episodes: int = 20
    tuning_episodes: int = 200
    curve_episodes: int = 40
    sac_steps: int = SAC_STEPS
    steps_per_preference: int = SAC_STEPS // 2
    ppo_steps: int = 6_000_000
    constrained_steps: int = CONSTRAINED_STEPS
    bandit_steps: int = 100_000
    table_steps: int = 1_000_000
    price_evaluations: int = 80
    mix_steps: int = 20
    annealing_moves: int = 10_000
    long_annealing_moves: int = 200_000
    generations: int = 200
    task_scale: float = 1.0


QUICK = Budget(
    weights=(0.1, 0.9),
    episodes=3,
    hindsight_episodes=1,
    tuning_episodes=3,
    curve_episodes=2,
    sac_steps=1024,
    steps_per_preference=1024,
    ppo_steps=512,
    constrained_steps=512,
    bandit_steps=256,
    table_steps=256,
    price_evaluations=6,
    mix_steps=1,
    annealing_moves=100,
    long_annealing_moves=300,
    generations=2,
    task_scale=0.01,
)


class _Curve(BaseCallback):
    """Measures the cost ratio on tuning episodes at intervals, into a file that outlasts interruptions."""

    def __init__(self, evaluator: Evaluator, steps: int, file: Path):
        super().__init__()
        self.evaluator, self.interval, self.file = evaluator, max(steps // _CURVE_POINTS, 1), file
        self.points: list[Any] = read_json(file)["points"] if file.exists() else []

    def _on_training_start(self) -> None:
        self.points = [point for point in self.points if point[0] < self.num_timesteps]
        self._measure()

    def _on_step(self) -> bool:
        if self.num_timesteps // self.interval > self.points[-1][0] // self.interval:
            self._measure()
        return True

    def _measure(self) -> None:
        self.points.append((self.num_timesteps, self.evaluator(self.model).cost_ratio.mean))
        write_json(self.file, {"points": self.points})


def _slug(name: str) -> str:
    return "".join(character if character.isalnum() or character == "." else "-" for character in name.lower())


def _perform(folder: Path, name: str, seed: int, budget: Budget) -> None:
    Benchmark(folder.parent, seed, budget).parts()[name]()


class Benchmark:
    """Trains, tunes and evaluates. `seed` picks the evaluation episodes and a block of run seeds."""

    def __init__(self, out: Path, seed: int, budget: Budget):
        require("pymoo", "baselines")
        self.out, self.seed, self.budget = out, seed, budget
        self.shipped_id = read_json(SHIPPED_FOLDER / f"{MO_ID}.json")["sha256"][:8]
        self.weights = self.budget.weights
        self.run_seeds = range(seed * RUN_SEEDS, seed * RUN_SEEDS + (1 if budget == QUICK else RUN_SEEDS))
        self.trial = Trial(STANDARD, self.budget.tuning_episodes)
        self.curve_evaluator = Evaluator(STANDARD, self.budget.curve_episodes, TUNING_SEED, self.weights)
        self._evaluators: dict[str, Evaluator] = {}

    def parts(self) -> dict[str, Callable[[], Any]]:
        """The long jobs, none of which needs another. Each keeps its files in the folder of its name."""
        plans = {name: plan for group in self._run_plans().values() for name, plan in group.items()}
        return {
            **{name: partial(self.result, name, maker) for name, maker in self._tuned_baselines().items()},
            **{name: partial(self._searched, name, *search) for name, search in self._searches().items()},
            **{name: partial(self._run, name, **plan) for name, plan in plans.items()},
        }

    def tasks(self) -> list[Task]:
        common = {"seed": self.seed, "budget": self.budget}
        return [Task(self.out / _slug(name), _perform, {"name": name, **common}) for name in self.parts()]

    def _file(self, name: str, file: str) -> Path:
        return self.out / _slug(name) / file

    def episodes(self, name: str, compute: Callable[[], Episodes]) -> Episodes:
        """The episodes kept under `name`, played first if need be."""
        file = self._file(name, "episodes.npz")
        if not file.exists():
            played = compute()
            with atomic_path(file) as written:
                np.savez(written, **dataclasses.asdict(played))
        with reading(file), np.load(file) as arrays:
            return Episodes(**{**arrays, "invalid_actions": int(arrays["invalid_actions"])})

    def result(
        self,
        name: str,
        policy_for: Callable[[Any], Any],
        settings: dict[str, Any] = STANDARD,
        episodes: int | None = None,
        weights: tuple[float, ...] | None = None,
        deterministic: bool = True,
    ) -> OffloadResult:
        """The score of the policy that `policy_for(env)` gives. `name` must tell the case from all others."""
        evaluator = self.evaluator(settings, episodes, weights)
        played = self.episodes(name, lambda: evaluator(policy_for(evaluator.env), deterministic).episodes)
        return evaluator.score(played, deterministic)

    def evaluator(
        self, settings: dict[str, Any] = STANDARD, episodes: int | None = None, weights: Any = None
    ) -> Evaluator:
        arguments = (
            settings,
            min(episodes or self.budget.episodes, self.budget.episodes),
            self.seed,
            weights or self.weights,
        )
        if repr(arguments) not in self._evaluators:
            self._evaluators[repr(arguments)] = Evaluator(*arguments)
        return self._evaluators[repr(arguments)]

    def _run(
        self, name: str, seed: int | None = None, steps: int | None = None, curve: bool = False, **options: Any
    ) -> Run:
        """A run that is `pace train`'s default but for the given options."""
        steps = steps or self.budget.sac_steps
        callback = _Curve(self.curve_evaluator, steps, self._file(name, "curve.json")) if curve else None
        seed = self.run_seeds[0] if seed is None else seed
        env_id = options.pop("env_id", MO_ID)
        if self.budget == QUICK and env_id == MO_ID:
            options["hyperparameters"] = {**options.get("hyperparameters", {}), "learning_starts": 0}
        return train(env_id, steps=steps, seed=seed, out=self._file(name, "run"), callback=callback, **options)

    def _run_plans(self) -> dict[str, dict[str, dict[str, Any]]]:
        budget, seeds = self.budget, self.run_seeds
        constrained = {"steps": budget.constrained_steps, "env_id": CONSTRAINED_ID}
        return {
            "constrained": {f"PCPO, seed {seed}": {"seed": seed, **constrained} for seed in seeds},
            "default": {f"Discrete-SAC, seed {seed}": {"seed": seed, "curve": True} for seed in seeds},
            "ablation": {
                name: {"curve": True, "hyperparameters": {"policy_kwargs": change}}
                for name, change in _ABLATIONS.items()
            },
            "specialist": {name: {"env_kwargs": settings} for name, settings in SPECIALISED.items()},
            "preference": {
                f"Preference {weight}": {"steps": budget.steps_per_preference, "env_kwargs": {"preference": weight}}
                for weight in self.weights
            },
        }

    def runs(self, group: str) -> dict[str, Run]:
        """The finished runs of "default", "ablation", "specialist", "preference" or "constrained", by name."""
        return {name: Run(self._file(name, "run")) for name in self._run_plans()[group]}

    def curve(self, name: str) -> list[tuple[int, float]]:
        return read_json(self._file(name, "curve.json"), "points")["points"]

    def multi_policy(self) -> OffloadResult:
        """One Discrete-SAC network for each weight, trained on the same sites as the single one."""

        def each_at_its_weight() -> Episodes:
            runs = zip(self.runs("preference").values(), self.weights, strict=True)
            count = self.budget.episodes
            return Episodes.joined([play(run.policy(), MO_ID, STANDARD, [w], count, self.seed) for run, w in runs])

        return self.evaluator().score(self.episodes("multi-policy", each_at_its_weight))

    def _best(self, name: str, candidates: list[Any], tuning_cost: Callable[[Any], float]) -> Any:
        """The candidate with the lowest cost on tuning episodes. All their costs are kept."""
        costs = stored(self._file(name, "tuning.json"), lambda: [(one, tuning_cost(one)) for one in candidates])
        return min(costs, key=lambda entry: entry[1])[0]

    def _tuning_ratio(self, policy: Any) -> float:
        return self.curve_evaluator(policy).cost_ratio.mean

    def _linucb(self, _: Any) -> LinUCB:
        def learned(exploration: float) -> LinUCB:
            envs = gym.make_vec(MO_ID, 64, **STANDARD)
            return LinUCB(envs, exploration).learn(envs, self.budget.bandit_steps, self.run_seeds[0])

        return learned(self._best("LinUCB", [0.1, 1.0, 10.0], lambda value: self._tuning_ratio(learned(value))))

    def _pareto_q(self, _: Any) -> ParetoQ:
        def learned(settings: list[float], share: float = 1.0) -> ParetoQ:
            envs = gym.make_vec(MO_ID, 256, **STANDARD)
            return ParetoQ(envs, self.weights, *settings).learn(
                envs, int(share * self.budget.table_steps), self.run_seeds[0]
            )

        grid = [[gamma, exploration] for gamma in (0.0, 0.5, 0.8, 0.9) for exploration in (0.1, 0.3)]
        return learned(
            self._best("Pareto Q-learning", grid, lambda settings: self._tuning_ratio(learned(settings))), share=4
        )

    def _priced_greedy(self, env: Any) -> PricedGreedy:
        def tune() -> np.ndarray:
            return PricedGreedy.tuned(self.trial, self.weights, self.budget.price_evaluations).prices

        return PricedGreedy(env, self.weights, stored(self._file("Priced greedy", "tuning.json"), tune))

    def _maskable_ppo(self, _: Any) -> MaskablePPO:
        def learned(settings: dict[str, float], steps: int, callback: BaseCallback | None = None) -> MaskablePPO:
            venv = make_vec_env(MO_ID, min(256, steps // 8), **STANDARD)
            n_steps = min(32, max(steps // venv.num_envs, 2))
            model = MaskablePPO(
                "MultiInputPolicy",
                venv,
                LinearSchedule(settings["learning_rate"], 0.0, 1.0),
                n_steps=n_steps,
                batch_size=min(1024, n_steps * venv.num_envs),
                n_epochs=3,
                gamma=settings["gamma"],
                gae_lambda=settings["gae_lambda"],
                policy_kwargs={"net_arch": [128, 128], "activation_fn": torch.nn.ReLU},
                seed=self.run_seeds[0],
                device="cpu",
            )
            venv.seed(training_seed(self.run_seeds[0]))
            return model.learn(steps, callback)

        steps = self.budget.ppo_steps
        grid = [
            {"learning_rate": rate, "gamma": gamma, "gae_lambda": smoothing}
            for rate in (1e-3, 3e-3)
            for gamma, smoothing in ((0.5, 0.5), (0.9, 0.7))
        ]
        best = self._best("MaskablePPO", grid, lambda settings: self._tuning_ratio(learned(settings, steps // 10)))
        start = time.process_time()
        model = learned(best, steps, _Curve(self.curve_evaluator, steps, self._file("MaskablePPO", "curve.json")))
        write_json(self._file("MaskablePPO", "tuning-seconds.json"), {"result": time.process_time() - start})
        return model

    def _tuned_baselines(self) -> dict[str, Callable[[Any], Any]]:
        return {
            "MaskablePPO": self._maskable_ppo,
            "Priced greedy": self._priced_greedy,
            "LinUCB": self._linucb,
            "Pareto Q-learning": self._pareto_q,
            "Best random mix": lambda _: RandomMix.tuned(self.trial, self.weights, self.budget.mix_steps),
        }

    def online_baselines(self) -> dict[str, OffloadResult]:
        """Every method that, like ours, sees only the present."""
        results = {name: self.result(name, maker) for name, maker in self._tuned_baselines().items()}
        results["Greedy"] = self.result("Greedy", Greedy)
        for name, rule in simple_baselines(self.evaluator().env, self.seed).items():
            results[name] = self.result(name, lambda _, rule=rule: rule)  # type: ignore[misc]
        return dict(sorted(results.items(), key=lambda entry: entry[1].cost_ratio.mean))

    def _searches(self) -> dict[str, tuple[Callable[[float], Any], list[float]]]:
        """For each search, what makes its planner from a setting, and the settings to try."""
        budget = self.budget

        def annealing(moves: int) -> tuple[Callable[[float], Any], list[float]]:
            return lambda temperature: hindsight.annealing(moves, temperature, self.seed), [0.1, 0.3, 0.6, 1.2]

        return {
            f"Annealing, {budget.long_annealing_moves:,} moves": annealing(budget.long_annealing_moves),
            f"Annealing, {budget.annealing_moves:,} moves": annealing(budget.annealing_moves),
            "NSGA-II": (
                lambda value: hindsight.nsga2(budget.generations, mutations=value, seed=self.seed),
                [0.5, 1.0, 2.0],
            ),
        }

    def _searched(self, name: str, planner_with: Callable[[float], Any], candidates: list[float]) -> OffloadResult:
        def tuning_ratio(value: float) -> float:
            played = hindsight.play_in_hindsight(planner_with(value), STANDARD, self.weights, 2, TUNING_SEED)
            return self.curve_evaluator.score(played).cost_ratio.mean

        def search() -> Episodes:
            planner, count = planner_with(self._best(name, candidates, tuning_ratio)), self.budget.hindsight_episodes
            return hindsight.play_in_hindsight(planner, STANDARD, self.weights, count, self.seed)

        return self.evaluator().score(self.episodes(name, search))

    def hindsight_baselines(self) -> dict[str, OffloadResult]:
        """The searches that know every future arrival, on the first few episodes."""
        return {name: self._searched(name, *search) for name, search in self._searches().items()}

    def shipped(self, name: str = "standard", *case: Any, **options: Any) -> OffloadResult:
        return self.result(f"shipped {self.shipped_id}, {name}", load_pretrained, *case, **options)

    def tuning(self) -> dict[str, Any]:
        """What each baseline's tuning tried and found."""
        files = sorted(self.out.glob("*/tuning*.json"))
        return {f"{file.parent.name} {file.stem}": read_json(file, "result")["result"] for file in files}
