"""Return, and cost if there is one, of a policy in any environment."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pace_algos.common.envs import AnyEnv
from pace_algos.evaluation.arena import Arena
from pace_algos.evaluation.episodes import play
from pace_algos.evaluation.intervals import Estimate, upper_bound
from pace_algos.evaluation.report import Report, Table
from pace_envs import checks
from pace_envs.costs import reported_cost
from pace_envs.simulator import DefaultLimit

MODES = {"deterministic": True, "stochastic": False}
EPISODES = 50


@dataclass(frozen=True)
class ReturnResult:
    """The undiscounted return and the length of each episode, with deterministic or stochastic actions (`mode`)."""

    mode: str
    returns: np.ndarray
    lengths: np.ndarray

    @property
    def mean_return(self) -> Estimate:
        return Estimate.of(self.returns)

    def headline(self) -> dict[str, Any]:
        """The figures that stand for this result in a table of many."""
        return {"return": self.mean_return.mean}

    def summary(self) -> dict[str, Any]:
        """The means and their intervals, as plain data."""
        return {"episodes": len(self.returns), "return": vars(self.mean_return), "length": float(self.lengths.mean())}

    def cells(self) -> dict[str, str]:
        return {"Actions": self.mode, "Return": _shown(self.mean_return), "Length": f"{self.lengths.mean():.0f}"}

    def __str__(self) -> str:
        return f"{self.mode} actions, {len(self.returns)} episodes: return {_shown(self.mean_return)}"


@dataclass(frozen=True)
class CostResult(ReturnResult):
    """With each episode's cost too. Without a limit, there are no verdicts."""

    costs: np.ndarray
    cost_limit: float | None

    @property
    def mean_cost(self) -> Estimate:
        return Estimate.of(self.costs)

    @property
    def cost_bound(self) -> float:
        """What the expected cost is at most, with 95% confidence. It allows for rare episodes that were not seen."""
        return upper_bound(self.costs, unit=np.abs(self.costs / self.lengths).max())

    @property
    def within_limit(self) -> bool | None:
        """Whether the mean cost is at most the limit. Single episodes may be above it."""
        return None if self.cost_limit is None else self.mean_cost.mean <= self.cost_limit

    @property
    def surely_within_limit(self) -> bool | None:
        return None if self.cost_limit is None else self.cost_bound <= self.cost_limit

    def headline(self) -> dict[str, Any]:
        return {**super().headline(), "cost": self.mean_cost.mean, "within_limit": self.within_limit}

    def summary(self) -> dict[str, Any]:
        limit = self.cost_limit
        return super().summary() | {
            "cost": vars(self.mean_cost),
            "cost_limit": limit,
            "within_limit": self.within_limit,
            "surely_within_limit": self.surely_within_limit,
            "share_of_episodes_above_limit": None if limit is None else float(np.mean(self.costs > limit)),
        }

    def cells(self) -> dict[str, str]:
        cells = {**super().cells(), "Cost": _shown(self.mean_cost)}
        if self.cost_limit is not None:
            verdict = "yes" if self.surely_within_limit else "not sure" if self.within_limit else "no"
            cells |= {"Limit": f"{self.cost_limit:g}", "Within it": verdict}
        return {name: cells[name] for name in sorted(cells, key="Length".__eq__)}

    def __str__(self) -> str:
        text, side = f"{super().__str__()}, cost {_shown(self.mean_cost)}", "within" if self.within_limit else "above"
        return text if self.cost_limit is None else f"{text}, {side} the limit of {self.cost_limit:g}"


def _shown(estimate: Estimate) -> str:
    return format(estimate, ".3g" if 0 < abs(estimate.mean) < 10 else ".1f")


def learned_limit(policy: Any, arena: Arena) -> float | None:
    """The limit that a policy learned under. A budget for so many tasks grows with the tasks in an episode."""
    limit, network = getattr(policy, "cost_limit", None), getattr(policy, "policy", policy)
    before, now = getattr(network, "episode_tasks", None), arena.attribute("episode_tasks")
    return limit * now / before if limit and before and now else limit


class ReturnScorer:
    """Scores any number of policies on one set of episodes.

    Each is judged by `cost_limit`, or else by the limit that the environment was made with, or else by the one that it
    learned under. One that learned under none takes that of the first policy scored, or else the id's default.
    """

    def __init__(self, arena: Arena, episodes: int | None = None, seed: int = 0, cost_limit: float | None = None):
        self.arena, self.episodes, self.seed = arena, EPISODES if episodes is None else episodes, seed
        limit = arena.cost_limit if cost_limit is None else cost_limit
        self._is_fixed = limit is not None and not isinstance(limit, DefaultLimit)
        self.cost_limit = None if limit is None else checks.number("cost_limit", limit)
        self._is_first = True

    def __call__(self, policy: Any, deterministic: bool = True, arena: Arena | None = None) -> ReturnResult:
        own = None if self._is_fixed else learned_limit(policy, self.arena)
        if own is not None and self._is_first:
            self.cost_limit = own
        self._is_first = False
        table = play(policy, arena or self.arena, self.episodes, self.seed, deterministic=deterministic)
        figures = "deterministic" if deterministic else "stochastic", np.stack(table["return"]), table["length"].values
        if "cost" not in table:
            return ReturnResult(*figures)  # type: ignore[arg-type]
        return CostResult(*figures, table["cost"].to_numpy(), self.cost_limit if own is None else own)  # type: ignore[arg-type]

    def report(self, results: dict[str, dict[str, ReturnResult]]) -> Report:
        """A row for each policy and mode."""
        rows = [{"Policy": name, **result.cells()} for name, modes in results.items() for result in modes.values()]
        columns = max(map(list, rows), key=len)
        title = f"Means of {self.episodes} episodes, with 95% intervals"
        data = {name: {mode: result.summary() for mode, result in modes.items()} for name, modes in results.items()}
        table = Table(title, columns, [[row.get(column, "") for column in columns] for row in rows])
        return Report([table], {"seed": self.seed, "policies": data})


def evaluate_cost(
    policy: Any,
    env: AnyEnv,
    *,
    episodes: int = EPISODES,
    deterministic: bool = True,
    seed: int = 0,
    cost_limit: float | None = None,
    env_kwargs: dict[str, Any] | None = None,
) -> CostResult:
    """Measure return and cost against a limit, on episodes that no training run meets.

    Args:
        policy: Anything with SB3's `predict`, or a function from one observation to an action.
        env: An id, a function that makes an environment, or an environment, which counts with all its wrappers.
        deterministic: Training limits the cost of stochastic actions, and that of deterministic ones can differ.
        seed: Picks a block of episodes, which is the same for every policy and number of environments.
        cost_limit: By default the one that `env` was made with, or else the one that the policy was trained
            under, or else the id's default.
    """
    arena = Arena(env, env_kwargs)
    if cost_limit is None and arena.cost_limit is None and learned_limit(policy, arena) is None:
        raise ValueError(
            "This environment has no cost_limit of its own. "
            'Pass cost_limit=, the most that the sum of info["cost"] over an episode may be on average.'
        )
    result = ReturnScorer(arena, episodes, seed, cost_limit)(policy, deterministic)
    if not isinstance(result, CostResult):
        reported_cost({})
    return result  # type: ignore[return-value]
