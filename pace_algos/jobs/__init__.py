"""One entry to each job for all families of environments.

Each family's module has these functions:

- `evaluate(policy, env_id, settings, *, episodes, seed, **options)`: the family's result for one policy.
- `compare(env_id, settings, policies, *, episodes, seed, progress_bar) -> Report`: named policies beside the
  baselines. With no policies, it shows the shipped one. `episodes=None` picks the family's default.
- `recipe(env_id, algorithm) -> Recipe`: how `train` trains; `algorithm=None` picks the default.
"""

from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import TYPE_CHECKING, Any

from pace_algos.common.files import locked, read_json, write_json
from pace_algos.evaluation.report import Report
from pace_envs import ENV_IDS, checks

if TYPE_CHECKING:
    from pace_algos.common.vec_env import AnyEnv

_FAMILY_BY_PREFIX = {"MEC-Offload-": "offload", "MEC-AoI-": "aoi", "Safe-": "velocity"}
EXPERIMENTS = {
    "offload": "pace_algos.experiments.offload.report:reproduce",
    "aoi": "pace_algos.experiments.aoi:reproduce",
    "safe-velocity": "pace_algos.experiments.safe_velocity.runs:reproduce",
    "federated": "pace_algos.experiments.federated.report:reproduce",
}
"""Each is a function `(out, *, seed, quick, workers, progress_bar) -> Report` that resumes from what `out` holds."""


@dataclass(frozen=True)
class Recipe:
    """A learner for an id. `learner` is a "module:Class" path; all else that is tuned is its default."""

    algorithm: str
    learner: str
    policy: str
    steps: int
    n_envs: int
    hyperparameters: dict[str, Any] = field(default_factory=dict)


def family(env_id: str) -> ModuleType:
    """The module that does the jobs for an id."""
    checks.known_names([env_id], ENV_IDS, "environment id")
    name = next(name for prefix, name in _FAMILY_BY_PREFIX.items() if env_id.startswith(prefix))
    return import_module(f"pace_algos.families.{name}")


def standard_settings(env_id: str, settings: dict[str, Any]) -> dict[str, Any]:
    """`settings`, completed to those of the published comparison where that is not the id's default."""
    return getattr(family(env_id), "standard_settings", dict)(settings)


def _resolve(
    env: "AnyEnv", settings: dict[str, Any] | None, policies: dict[str, Any]
) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """The id and settings of a fresh batch like `env`, and the policies as they must act in it."""
    from pace_algos.common.vec_env import id_and_settings, refuse_reshaping_wrappers
    from pace_algos.evaluation.actors import on_raw_observations

    policies = {name: on_raw_observations(policy, env) for name, policy in policies.items()}
    if isinstance(env, str):
        return env.removeprefix("pace_envs:"), dict(settings or {}), policies
    refuse_reshaping_wrappers(env)
    env_id, own_settings = id_and_settings(env)
    return env_id, {**own_settings, **(settings or {})}, policies


def evaluate(
    policy: Any,
    env: "AnyEnv",
    *,
    episodes: int | None = None,
    seed: int = 0,
    env_kwargs: dict[str, Any] | None = None,
    **options: Any,
) -> Any:
    """Measure a policy on episodes that no training run meets.

    Args:
        policy: Anything with SB3's `predict`, or a function from one observation to an action.
        env: An id or environment. Episodes run in a fresh batch with its settings; `env` itself is not stepped.
            A model sees them through its `VecNormalize`, or that of `env`.
        episodes: How many; each family has a default.
        seed: Picks a block of episodes. Policies evaluated with the same seed meet the same episodes.
        env_kwargs: Settings on top of those of `env`.
        options: The family's own; see its page in the docs.
    """
    env_id, settings, policies = _resolve(env, env_kwargs, {"": policy})
    return family(env_id).evaluate(policies[""], env_id, settings, episodes=episodes, seed=seed, **options)


def compare(
    policies: dict[str, Any],
    env: "AnyEnv",
    *,
    episodes: int | None = None,
    seed: int = 0,
    env_kwargs: dict[str, Any] | None = None,
    progress_bar: bool = False,
) -> Report:
    """Evaluate named policies, or the shipped one if there are none, beside the baselines on the same episodes."""
    env_id, settings, policies = _resolve(env, env_kwargs, policies)
    return family(env_id).compare(env_id, settings, policies, episodes=episodes, seed=seed, progress_bar=progress_bar)


def reproduce(
    experiment: str,
    out: str | Path,
    *,
    seed: int = 0,
    quick: bool = False,
    processes: int | None = None,
    cluster: str | None = None,
    progress_bar: bool = False,
) -> Report:
    """Run one of `EXPERIMENTS`, keeping finished parts in `out`.

    Args:
        quick: Shrinks it to a trial run.
        processes: How many parts run at a time; by default one for each core.
        cluster: The address of a Ray cluster to run them on, in place of this machine.
    """
    from pace_algos.runs.workers import Workers
    from pace_algos.seeds import TUNING_SEED

    checks.known_names([experiment], EXPERIMENTS, "experiment")
    run, workers, out = resolve_name(EXPERIMENTS[experiment]), Workers(processes, cluster), Path(out)
    plan = {"experiment": experiment, "seed": checks.integer("seed", seed, 0, TUNING_SEED - 1), "quick": quick}
    plan_file = out / "experiment.json"
    if plan_file.exists() and read_json(plan_file) != plan:
        raise FileExistsError(f"{out} holds another experiment ({read_json(plan_file)}). Choose another folder.")
    if not plan_file.exists() and (out / "results.json").exists():
        raise FileExistsError(f"{out} already holds other results. Choose another folder.")
    with locked(out):
        write_json(plan_file, plan)
        return run(out, seed=seed, quick=quick, workers=workers, progress_bar=progress_bar)
