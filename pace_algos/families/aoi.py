"""The jobs of `MEC-AoI-v0`: long-run mean ages beside the lower bound."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from pace_algos.baselines.aoi import MAMP, MARP, RRP, RandomOrder, RoundRobin
from pace_algos.evaluation.actors import batch_actor, batch_size_for, seeded_torch
from pace_algos.evaluation.intervals import Estimate
from pace_algos.evaluation.report import Report, Table
from pace_algos.jobs import Recipe
from pace_algos.nis import NIS, lower_bound, relax
from pace_algos.seeds import MAX_EPISODES, evaluation_seed
from pace_envs import checks
from pace_envs.aoi import Settings
from pace_envs.aoi.envs import AoIVectorEnv

MAX_STEPS = 20_000_000
_USERS_PER_BATCH = 200_000


@dataclass(frozen=True)
class AgeResult:
    """How fresh a policy keeps the users.

    Attributes:
        mean_age: The long-run mean age per user, over `steps` steps after `warmup` discarded ones.
        lower_bound: What no policy can beat in the long run.
        gap: `mean_age` over `lower_bound`, less 1. The policy is at most this far from optimal.
        episode_age: The mean age over the first `horizon` steps, which is minus an episode's mean reward. Users
            start young, so this can lie below the bound.
        slot_use: The long-run share of slots in use.
        run_ages: Each run's long-run mean age. Results with the same seed pair up run by run.
    """

    mean_age: Estimate
    lower_bound: float
    gap: Estimate
    episode_age: Estimate
    slot_use: float
    run_ages: np.ndarray
    warmup: int
    steps: int


def evaluate(
    policy: Any,
    env_id: str,
    settings: dict[str, Any],
    *,
    episodes: int | None = None,
    seed: int = 0,
    steps: int | None = None,
    warmup: int | None = None,
    deterministic: bool = True,
    **unknown: Any,
) -> AgeResult:
    """Measure the long-run mean age in `episodes` independent runs, which go on past the horizon.

    By default, `warmup` and `steps` grow with the instance's ages, so that the young start wears off.
    """
    checks.known_names(unknown, ["steps", "warmup", "deterministic"], "option")
    instance, deterministic = Settings(**settings), checks.flag("deterministic", deterministic)
    first_seed = evaluation_seed(seed)
    if isinstance(getattr(policy, "settings", None), Settings):
        _require_same_problem(policy.settings, instance)
    bound = lower_bound(instance)
    episodes, warmup, steps = _plan(instance, episodes, warmup, steps)
    batch = batch_size_for(policy, max(_USERS_PER_BATCH // instance.num_users, 1))
    with seeded_torch(first_seed):
        totals = [
            _run(policy, deterministic, instance, min(batch, episodes - done), first_seed + done, warmup, steps)
            for done in range(0, episodes, batch)
        ]
    run_ages, episode_ages, slot_use = np.concatenate(totals, axis=1)
    return AgeResult(
        mean_age=Estimate.of(run_ages),
        lower_bound=bound,
        gap=Estimate.of(run_ages / bound - 1),
        episode_age=Estimate.of(episode_ages),
        slot_use=float(slot_use.mean()),
        run_ages=run_ages,
        warmup=warmup,
        steps=steps,
    )


def _require_same_problem(own: Settings, instance: Settings) -> None:
    ours, theirs = own.keywords(), instance.keywords()
    if differing := [name for name in ours if name != "horizon" and ours[name] != theirs[name]]:
        raise ValueError(f"This scheduler was made for other settings ({', '.join(differing)}). Make it on this env.")


def _plan(instance: Settings, episodes: int | None, warmup: int | None, steps: int | None) -> tuple[int, int, int]:
    """Runs, discarded steps and measured steps. Many users average out noise by themselves, and so need fewer."""
    users = instance.num_users
    # The slowest group sets how long the start is felt: its gain is about its time between deliveries.
    cycle = math.ceil(max(relax(instance).gains.max(), (instance.tau_min - 1 + 1 / instance.p.min(axis=1)).max()))
    if episodes is None:
        episodes = min(max(2000 // users, 4), 16)
    if warmup is None:
        warmup = max(10 * cycle, min(4000, 4_000_000 // users))
    if steps is None:
        steps = max(20 * cycle, min(20_000, 10_000_000 // users))
    warmup, steps = checks.integer("warmup", warmup), checks.integer("steps", steps, 1)
    if max(warmup + steps, instance.horizon) > MAX_STEPS:
        raise ValueError(
            f"Evaluation runs at most {MAX_STEPS:,} steps, but needs warmup={warmup:,} plus steps={steps:,}, and "
            f"horizon={instance.horizon:,}. Lower them."
        )
    return checks.integer("episodes", episodes, 1, MAX_EPISODES), warmup, steps


def _run(
    policy: Any, deterministic: bool, instance: Settings, runs: int, seed: int, warmup: int, steps: int
) -> np.ndarray:
    """Each run's long-run mean age, mean age over the first episode, and slot use."""
    length = max(warmup + steps, instance.horizon)
    envs = AoIVectorEnv(runs, **{**instance.keywords(), "horizon": length})
    act, simulator = batch_actor(policy, deterministic), envs.simulator
    envs.reset(seed=seed)
    long_run, first_episode, use = totals = np.zeros((3, runs))
    for step in range(length):
        reward, _, _ = envs.advance(act(simulator.observations()))
        if step < instance.horizon:
            first_episode -= reward
        if warmup <= step < warmup + steps:
            long_run -= reward
            use += simulator.info["cost"]
    return totals / np.array([[steps], [instance.horizon], [steps]])


def schedulers(instance: Settings, seed: int = 0) -> dict[str, Any]:
    """NIS and its baselines, by name. `seed` is for those that draw at random."""
    return {
        "NIS": NIS(instance),
        "RRP": RRP(instance, seed),
        "MAMP": MAMP(instance),
        "MARP": MARP(instance),
        f"PACE eq. {13 if instance.preemptive else 12}": NIS(instance, index="paper"),
        "Round robin": RoundRobin(instance),
        "Random": RandomOrder(instance, seed),
    }


def compare(
    env_id: str,
    settings: dict[str, Any],
    policies: dict[str, Any],
    *,
    episodes: int | None = None,
    seed: int = 0,
    progress_bar: bool = False,
    **options: Any,
) -> Report:
    """Named policies beside NIS, the baselines and the bound, all on the same runs. `options` go to `evaluate`."""
    instance = Settings(**settings)
    ours = schedulers(instance, seed)
    everyone = {**{f"{name} (given)" if name in ours else name: one for name, one in policies.items()}, **ours}
    results = {
        name: evaluate(policy, env_id, settings, episodes=episodes, seed=seed, **options)
        for name, policy in tqdm(everyone.items(), "Evaluating", disable=not progress_bar, leave=False)
    }
    nis, relaxation = results["NIS"], relax(instance)
    behind = {name: Estimate.of(result.run_ages - nis.run_ages) for name, result in results.items()}
    rows = [
        ["Lower bound" if relaxation.is_tight else "Lower bound (loose)", f"{relaxation.bound:.2f}", "", "", "", ""]
    ]
    for name, result in results.items():
        cells = [f"{result.mean_age:.2f}", f"{result.gap:.2%}", "" if result is nis else f"{behind[name]:.2f}"]
        rows.append([name, *cells, f"{result.episode_age:.2f}", f"{result.slot_use:.1%}"])
    runs, length = len(nis.run_ages), f"{nis.steps:,} steps after {nis.warmup:,} discarded"
    sample = f"{runs} runs of {length}, with 95% intervals" if runs > 1 else f"1 run of {length}"
    title = f"{env_id}: {describe(instance)}\n{sample}"
    columns = ["Scheduler", "Mean age", "Above bound", "Minus NIS", f"First {instance.horizon:,} steps", "Slot use"]
    data = {
        "env_id": env_id,
        "settings": instance.keywords(),
        "seed": seed,
        "lower_bound": relaxation.bound,
        "bound_is_tight": relaxation.is_tight,
        "prices": relaxation.prices,
        "results": results,
        "minus_nis": behind,
    }
    return Report([Table(title, columns, rows)], data)


def describe(instance: Settings) -> str:
    """An instance in a few words."""
    regime = "preemptive" if instance.preemptive else "non-preemptive"
    slots = " + ".join(f"{count:,}" for count in instance.slots)
    return f"{instance.num_users:,} users, {slots} slots, {regime}, age reset {instance.age_reset!r}"


def recipe(env_id: str, algorithm: str | None) -> Recipe:
    raise ValueError(
        f"{env_id} has nothing to train: its scheduler, NIS, needs no training. Run `pace evaluate {env_id}`, or see "
        "examples/aoi_learn.py to train a stock SB3 algorithm on it."
    )
