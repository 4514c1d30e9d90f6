"""The three offloading ids."""

from dataclasses import replace
from typing import Any

from pace_algos.baselines.offload import Greedy, RandomLegal, ShortestQueue, SingleTier
from pace_algos.common.envs import attribute, layers, spaces_of
from pace_algos.constrained import learner_paths
from pace_algos.evaluation.arena import Arena
from pace_algos.evaluation.returns import MODES, ReturnScorer
from pace_algos.families import general
from pace_algos.families.family import Family, Recipe
from pace_algos.families.offload.episodes import MO_ID, settings_of, whole_workload
from pace_algos.families.offload.scorer import OffloadScorer, default_episodes, with_dict_spaces
from pace_algos.runs.shipped import load_pretrained
from pace_envs.offload.observation import TIERS

STANDARD_SERVERS = 6
SAC = Recipe("OffloadPolicy", 2_000_000, 512)
UNDER_A_LIMIT = Recipe("OffloadPolicy", 3_000_000, 128)


def _standard_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """The command compares at 6 servers unless told otherwise, since the published scores are for that."""
    return (
        settings if {"num_edges", "edges", "max_edges"} & set(settings) else {**settings, "num_edges": STANDARD_SERVERS}
    )


def _recipes(env: Any, has_limit: bool) -> dict[str, Recipe]:
    """The per-target network, unless wrappers have changed the spaces that it reads."""
    if spaces_of(env) != spaces_of(list(layers(env))[-1]):
        return general.recipes(env, has_limit)
    is_constrained = has_limit or attribute(env, "deadline") is not None
    return (dict.fromkeys(learner_paths(), UNDER_A_LIMIT) if is_constrained else {}) | {"discrete-sac": SAC}


def _baselines(arena: Arena, seed: int) -> dict[str, Any]:
    env = with_dict_spaces(arena)
    single_tiers = {f"Only {tier}": SingleTier(env, tier) for tier in TIERS}
    return {
        "Greedy": Greedy(env),
        "Shortest queue": ShortestQueue(env),
        "Random": RandomLegal(env, seed),
        **single_tiers,
    }


def _budget_scorer(arena: Arena, episodes: int | None, seed: int, cost_limit: float | None = None) -> ReturnScorer:
    return ReturnScorer(
        arena, default_episodes(arena, settings_of(arena)) if episodes is None else episodes, seed, cost_limit
    )


BY_PREFERENCE = Family(
    _recipes,
    OffloadScorer,
    _baselines,
    shipped=lambda arena: {"Shipped policy": load_pretrained(with_dict_spaces(arena))},
    prepare=whole_workload,
    standard_settings=_standard_settings,
    workload=lambda arena: settings if (settings := settings_of(arena)).workload else None,
)
VECTOR_REWARD = replace(
    BY_PREFERENCE,
    recipes=general.recipes,
    no_default=f"It is for other libraries' multi-objective learners. Train ours on {MO_ID}.",
)
CONSTRAINED = replace(
    BY_PREFERENCE,
    scorer=_budget_scorer,
    baselines=lambda arena, _: {f"Greedy, w = {weight}": Greedy(arena.env, weight) for weight in (0.1, 0.3, 0.4, 1.0)},
    shipped=lambda arena: {"Shipped PCPO": load_pretrained(arena.env)},
    modes=tuple(MODES),
)
