"""The parts of `pace reproduce offload`. Each is a task with a folder of its own, and none needs another."""

from pathlib import Path
from typing import Any

from pace_algos.evaluation.arena import Arena
from pace_algos.evaluation.intervals import Estimate
from pace_algos.evaluation.returns import MODES, evaluate_cost
from pace_algos.experiments.offload.budget import QUICK, Budget
from pace_algos.experiments.offload.rivals import STANDARD, Curve, Rivals, tuning_scorer
from pace_algos.families.offload import simple_rules
from pace_algos.families.offload.episodes import CONSTRAINED_ID, MO_ID
from pace_algos.families.offload.scorer import OffloadScorer
from pace_algos.families.offload.scores import OffloadResult
from pace_algos.families.offload.tuning import priced_within_budget
from pace_algos.families.plans import plan_run
from pace_algos.runs.policy_files import read_description
from pace_algos.runs.shipped import SHIPPED_FOLDER, load_pretrained
from pace_algos.runs.tasks import Task
from pace_algos.runs.training import carry_out

RUN_SEEDS = 3
POOLED = "Pooled head, no greedy start"
SPECIALISED: dict[str, dict[str, Any]] = {
    "9 servers": {"num_edges": 9},
    "10 servers": {"num_edges": 10},
    "Edges up to 25% slower": {"num_edges": 6, "edge_freq": (0.75 * 1.75e9, 1.75e9)},
    "Edges up to 25% faster": {"num_edges": 6, "edge_freq": (2.25e9, 1.25 * 2.25e9)},
}
_ABLATIONS: dict[str, dict[str, Any]] = {
    POOLED: {"policy_kwargs": {"pooled_head": True, "greedy_start": False, "histogram": True}},
    "Open head, no greedy start": {"policy_kwargs": {"head": "open", "greedy_start": False}},
    "Open head, with the histogram": {"policy_kwargs": {"head": "open", "histogram": True}},
    "Open head": {"policy_kwargs": {"head": "open"}},
    "No shared episodes": {"shared_episodes": 1},
}
# Each case is its settings and its number of episodes.
OTHER_CASES: dict[str, tuple[dict[str, Any], int]] = {
    "1 server": ({"num_edges": 1}, 1000),
    **{f"{count} servers": ({"num_edges": count}, 1000) for count in (2, 6, 10)},
    **{
        f"{count} servers, 1,000 tasks": ({"num_edges": count, "max_edges": count, "num_tasks": 1000}, 30)
        for count in (20, 50)
    },
    **{f"Load {load}": ({"num_edges": 6, "load": load}, 500) for load in (0.1, 0.3, 0.5, 0.8, 1.6, 4, 32)},
    **{f"Burstiness {value}": ({"num_edges": 6, "burstiness": value}, 500) for value in (4, 13)},
    **{f"10,000 tasks, load {load}": ({"num_edges": 6, "num_tasks": 10_000, "load": load}, 5) for load in (1, 1.1, 4)},
    "100,000 tasks": ({"num_edges": 6, "num_tasks": 100_000}, 2),
    "Devices of 1 MHz": ({"num_edges": 6, "local_freq": 1e6}, 500),
    **{f"Links of {rate:g} Mbit/s": ({"num_edges": 6, "uplink_rate": 1e6 * rate}, 500) for rate in (0.1, 1, 3, 10)},
    "FIFO": ({"num_edges": 6, "discipline": "fifo"}, 500),
}
_OFF_GRID_WEIGHTS = (0.01, 0.025, 0.075, 0.15, 0.35, 0.65, 0.95)


def _scorer(
    budget: Budget, seed: int, settings: Any = STANDARD, episodes: int | None = None, weights: Any = None
) -> OffloadScorer:
    count = min(episodes or budget.episodes, budget.episodes)
    return OffloadScorer(Arena(MO_ID, settings), count, seed, weights or budget.weights)


def _kept(result: OffloadResult) -> dict[str, Any]:
    """The scores, and what paired comparisons need of each episode."""
    episodes = {name: getattr(result.episodes, name) for name in ("latency", "energy")}
    return {"scores": result.scores(), "method": result.method(), **episodes}


def _under_budget(policy: Any, budget: Budget, seed: int) -> dict[str, Any]:
    figures = {}
    for mode, deterministic in MODES.items():
        result = evaluate_cost(
            policy, CONSTRAINED_ID, episodes=3 * budget.episodes, seed=seed, deterministic=deterministic
        )
        figures[mode] = {"latency": Estimate.of(-result.returns / result.lengths), "cost": result.mean_cost}
    return figures


def _learned(folder: Path, budget: Budget, seed: int, group: str, run: dict[str, Any]) -> dict[str, Any]:
    """A run that is `pace train`'s default but for `run`, and its scores where its group needs them."""
    env_id = CONSTRAINED_ID if group == "constrained" else MO_ID
    if budget == QUICK and group not in ("constrained", "search"):
        run = {**run, "hyperparameters": {**run.get("hyperparameters", {}), "learning_starts": 0}}
    curve = (
        Curve(tuning_scorer(budget), run["steps"], folder / "curve.json") if group in ("default", "ablation") else None
    )
    trained = carry_out(plan_run(env_id, **run), folder / "run", curve)
    policy, found = trained.policy(), {"cpu_seconds": trained.progress()["cpu_seconds"].iloc[-1]}
    if group == "constrained":
        return found | _under_budget(policy, budget, seed)
    if group in ("specialist", "search"):
        return found | _kept(_scorer(budget, seed, run.get("env_kwargs", STANDARD))(policy))
    if curve is None:
        return found | _kept(_scorer(budget, seed, weights=[run["env_kwargs"]["preference"]])(policy))
    scorer = _scorer(budget, seed)
    if group == "default":
        found["elsewhere"] = {name: _kept(_scorer(budget, seed, site)(policy)) for name, site in SPECIALISED.items()}
    elif policy.portable_settings()["pooled_head"]:  # type: ignore[operator]
        # A head that cannot tell servers apart spreads its tasks only by chance.
        found["stochastic"] = _kept(scorer(policy, deterministic=False))
    return found | _kept(scorer(policy)) | {"curve": curve.points}


def _rival(folder: Path, budget: Budget, seed: int, method: str, arguments: list[Any]) -> dict[str, Any]:
    rivals, scorer = Rivals(budget, seed, seed * RUN_SEEDS, folder), _scorer(budget, seed)
    found = getattr(rivals, method)(*arguments)
    return _kept(scorer(found) if hasattr(found, "predict") else scorer.score(found)) | rivals.notes


def _rules(_: Path, budget: Budget, seed: int) -> dict[str, Any]:
    scorer = _scorer(budget, seed)
    return {name: _kept(scorer(rule)) for name, rule in simple_rules(scorer.arena, seed).items()}


def _shipped(_: Path, budget: Budget, seed: int, **case: Any) -> dict[str, Any]:
    scorer = _scorer(budget, seed, **case)
    return _kept(scorer(load_pretrained(scorer.arena.env)))


def _shipped_under_budget(_: Path, budget: Budget, seed: int) -> dict[str, Any]:
    return _under_budget(load_pretrained(CONSTRAINED_ID), budget, seed)


def _priced_under_budget(_: Path, budget: Budget, seed: int) -> dict[str, Any]:
    arena = Arena(CONSTRAINED_ID)
    return _under_budget(priced_within_budget(arena, arena.cost_limit), budget, seed)


def _parts(budget: Budget, seed: int) -> dict[str, dict[str, tuple[Any, dict[str, Any]]]]:
    """By group and name, a function and its own arguments. The long ones come first."""
    run_seeds = range(seed * RUN_SEEDS, seed * RUN_SEEDS + (1 if budget == QUICK else RUN_SEEDS))
    runs: dict[str, dict[str, dict[str, Any]]] = {
        "constrained": {f"PCPO, seed {one}": {"seed": one, "steps": budget.constrained_steps} for one in run_seeds},
        "default": {f"Discrete-SAC, seed {one}": {"seed": one} for one in run_seeds},
        "search": {f"Policy search, seed {run_seeds[0]}": {"algorithm": "policy-search", "steps": budget.search_steps}},
        "ablation": {name: {"hyperparameters": change} for name, change in _ABLATIONS.items()},
        "specialist": {name: {"env_kwargs": settings} for name, settings in SPECIALISED.items()},
        "preference": {
            f"Preference {weight}": {"steps": budget.steps_per_preference, "env_kwargs": {"preference": weight}}
            for weight in budget.weights
        },
    }

    def rival(method: str, *arguments: Any) -> tuple[Any, dict[str, Any]]:
        return _rival, {"method": method, "arguments": arguments}

    def scaled(site: dict[str, Any]) -> dict[str, Any]:
        return {**site, "num_tasks": max(int(site.get("num_tasks", 100) * budget.task_scale), 5)}

    usual = {"seed": run_seeds[0], "steps": budget.sac_steps}
    return {
        "tuned": {
            "MaskablePPO, MLP": rival("maskable_ppo", False),
            "MaskablePPO, per target": rival("maskable_ppo", True),
            "Priced greedy": rival("priced_greedy"),
            "LinUCB": rival("linucb"),
            "Pareto Q-learning": rival("pareto_q"),
            "Best random mix": rival("random_mix"),
        },
        "hindsight": {
            **{
                f"Annealing, {n:,} moves": rival("annealing", n)
                for n in (budget.long_annealing_moves, budget.annealing_moves)
            },
            "NSGA-II": rival("nsga2"),
        },
        **{
            group: {name: (_learned, {"group": group, "run": usual | run}) for name, run in named.items()}
            for group, named in runs.items()
        },
        "rules": {"Rules": (_rules, {}), "Priced greedy under a budget": (_priced_under_budget, {})},
        "shipped": {"standard": (_shipped, {}), "constrained": (_shipped_under_budget, {})},
        "shipped for": {name: (_shipped, {"settings": site}) for name, site in SPECIALISED.items()},
        "shipped on": {
            **{name: (_shipped, {"settings": scaled(site), "episodes": n}) for name, (site, n) in OTHER_CASES.items()},
            "Weights off the grid": (_shipped, {"weights": _OFF_GRID_WEIGHTS}),
        },
    }


def tasks(out: Path, budget: Budget, seed: int) -> dict[tuple[str, str], Task]:
    """By group and name. `seed` picks the evaluation episodes and a block of run seeds."""
    shipped = "".join(read_description(SHIPPED_FOLDER / env_id)["sha256"][:4] for env_id in (MO_ID, CONSTRAINED_ID))
    found = {}
    for group, parts in _parts(budget, seed).items():
        for name, (function, arguments) in parts.items():
            label = f"{group} {name} {shipped}" if group.startswith("shipped") else name
            folder = "".join(letter if letter.isalnum() or letter == "." else "-" for letter in label.lower())
            found[group, name] = Task(
                out / folder, function, {"budget": budget, "seed": seed, **arguments}, outcome="scores"
            )
    return found
