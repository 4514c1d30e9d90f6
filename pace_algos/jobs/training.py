"""Training into a run folder that survives interruption."""

import inspect
import json
import os
import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import KVWriter
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import configure_logger

from pace_algos.common.files import (
    atomic_path,
    file_digest,
    locked,
    read_json,
    reading,
    refuse_other_run,
    short_digest,
    to_json,
    write_json,
)
from pace_algos.common.learner import Learner
from pace_algos.common.vec_env import make_vec_env
from pace_algos.jobs import Recipe, family, standard_settings
from pace_algos.runs.policy_files import load_policy, save_policy
from pace_envs import checks
from pace_envs.simulator import MAX_ENVS

_PLAN_KEYS = ("env_id", "env_kwargs", "algorithm", "hyperparameters", "seed", "steps", "n_envs")


@dataclass(frozen=True)
class Run:
    """A run folder: `run.json` (the plan), `checkpoint.zip`, `progress.csv` and, once finished, `policy.*`."""

    folder: Path

    @property
    def plan(self) -> dict[str, Any]:
        """What was asked for: id, settings, algorithm, hyperparameters, seed, steps and number of environments."""
        return read_json(self.folder / "run.json", *_PLAN_KEYS)

    @property
    def finished(self) -> bool:
        return (self.folder / "policy.json").exists() and (self.folder / "policy.safetensors").exists()

    def progress(self) -> pd.DataFrame:
        """The learner's log, with the columns `steps`, `seconds` and `cpu_seconds` beside its own."""
        with reading(self.folder / "progress.csv"):
            progress = pd.read_csv(self.folder / "progress.csv")
            return progress.astype({"steps": int, "seconds": float, "cpu_seconds": float})

    def curves(self) -> Figure:
        """Episode return against steps, and beside it episode cost and its limit if the learner logs them."""
        progress = self.progress()
        labels = {"rollout/ep_rew_mean": "Episode return", "rollout/ep_cost_mean": "Episode cost"}
        shown = [key for key in labels if key in progress] or ["rollout/ep_rew_mean"]
        figure = Figure(figsize=(5.5 * len(shown), 3.8), layout="constrained")
        for axes, key in zip(figure.subplots(1, len(shown), squeeze=False)[0], shown, strict=True):
            rows = progress.reindex(columns=["steps", key]).dropna()
            axes.plot(rows["steps"], rows[key])
            axes.set(xlabel="Training steps", ylabel=f"{labels[key]} (stochastic actions)")
        if "rollout/cost_limit" in progress:
            axes.axhline(progress["rollout/cost_limit"].max(), color="black", linestyle="--", label="Limit")
            axes.legend()
        return figure

    def policy(self, env: Any = None) -> BasePolicy:
        """The final policy, on the spaces of `env` or of the environment it was trained on."""
        plan = self.plan
        # The workload's file may have moved, and has no bearing on the spaces.
        settings = {name: value for name, value in plan["env_kwargs"].items() if not name.startswith("workload")}
        return load_policy(self.folder, env or make_vec_env(plan["env_id"], env_kwargs=settings))

    def evaluation_settings(self, env_kwargs: dict[str, Any]) -> dict[str, Any]:
        """`env_kwargs` as in the published comparisons, with the cost limit that the learner was given."""
        plan = self.plan
        limit = plan["hyperparameters"].get("cost_limit")
        return standard_settings(plan["env_id"], env_kwargs if limit is None else {**env_kwargs, "cost_limit": limit})


class _Recorder(KVWriter, BaseCallback):
    """Keeps the log's rows, and stores them with a checkpoint at intervals."""

    def __init__(self, run: Run, steps_done: int, interval: float):
        BaseCallback.__init__(self)
        self.run = run
        self.interval = interval
        self.rows: list[dict[Any, Any]] = []
        if steps_done:
            progress = run.progress()
            if steps_done not in progress["steps"].values:
                raise ValueError(f"{run.folder / 'progress.csv'} is damaged: it ends before the checkpoint.")
            self.rows = progress[progress["steps"] <= steps_done].to_dict("records")
        last = self.rows[-1] if self.rows else {"seconds": 0.0, "cpu_seconds": 0.0}
        self.saved_at = time.monotonic()
        self.wall_start = time.monotonic() - last["seconds"]
        self.cpu_start = time.process_time() - last["cpu_seconds"]

    def write(self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0) -> None:
        clocks = {"seconds": time.monotonic() - self.wall_start, "cpu_seconds": time.process_time() - self.cpu_start}
        self.rows.append({"steps": step, **clocks, **key_values})

    def close(self) -> None:
        pass

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        if time.monotonic() - self.saved_at >= self.interval:
            self.checkpoint()

    def checkpoint(self) -> None:
        self.write({}, {}, self.model.num_timesteps)
        # The log goes first: a resumed run drops rows that are newer than its checkpoint.
        with atomic_path(self.run.folder / "progress.csv") as partial:
            pd.DataFrame(self.rows).to_csv(partial, index=False, float_format="%.6g")
        with atomic_path(self.run.folder / "checkpoint.zip") as partial:
            self.model.save(partial)
        self.saved_at = time.monotonic()


def train(
    env_id: str,
    *,
    algorithm: str | None = None,
    steps: int | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    env_kwargs: dict[str, Any] | None = None,
    hyperparameters: dict[str, Any] | None = None,
    n_envs: int | None = None,
    callback: BaseCallback | None = None,
    progress_bar: bool = False,
    checkpoint_seconds: float = 20.0,
) -> Run:
    """Train on one of our ids, into the run folder `out` (by default under `runs/`, named after the arguments).

    Calling it again with the same arguments resumes an interrupted run, and returns a finished one as it is.
    A folder that holds a different run is refused. What is left as None comes from the id's recipe.
    """
    recipe: Recipe = family(env_id).recipe(env_id, algorithm)
    plan: dict[str, Any] = {
        "env_id": env_id,
        "env_kwargs": env_kwargs or {},
        "algorithm": recipe.algorithm,
        "hyperparameters": {**recipe.hyperparameters, **(hyperparameters or {})},
        "seed": checks.integer("seed", seed, 0, 2**32 - 1),
        "steps": checks.integer("steps", recipe.steps if steps is None else steps, 1),
        "n_envs": checks.integer("n_envs", recipe.n_envs if n_envs is None else n_envs, 1, MAX_ENVS),
    }
    workload = workload_file(plan["env_kwargs"])
    stored_plan = json.loads(to_json(plan | ({} if workload is None else {"workload": file_digest(workload)})))
    is_default = not (env_kwargs or hyperparameters or steps or n_envs)
    run = Run(Path(out) if out is not None else _default_folder(stored_plan, is_default))
    _refuse_other_contents(run, stored_plan)
    # Built before anything is written, so that a bad setting leaves no folder behind.
    model = _new_model(recipe, plan)
    if plan["steps"] <= (warm_up := getattr(model, "learning_starts", 0)):
        raise ValueError(f"steps={plan['steps']:,} would end before the first update: learning_starts is {warm_up:,}.")
    defaults = _defaults(model, plan["hyperparameters"])
    _warn_of_other_defaults(run, defaults)
    if run.finished:
        return run
    with locked(run.folder):
        if (run.folder / "checkpoint.zip").exists():
            model = _resumed_model(model, run)
        else:
            write_json(run.folder / "run.json", {**stored_plan, "defaults": defaults})
        recorder = _Recorder(run, model.num_timesteps, checkpoint_seconds)
        logger = configure_logger(model.verbose, model.tensorboard_log, recipe.algorithm, not model.num_timesteps)
        logger.output_formats.append(recorder)
        model.set_logger(logger)
        callbacks: list[BaseCallback] = [recorder] if callback is None else [recorder, callback]
        remaining = max(stored_plan["steps"] - model.num_timesteps, 0)
        model.learn(remaining, callback=callbacks, reset_num_timesteps=False, progress_bar=progress_bar)
        recorder.checkpoint()
        save_policy(model, run.folder, about={**stored_plan, "steps": model.num_timesteps}, overwrite=True)
    return run


def workload_file(env_kwargs: Mapping[str, Any]) -> Path | None:
    """The file that a run's arrivals come from, if they do."""
    source = env_kwargs.get("workload")
    if not isinstance(source, str | os.PathLike | None):
        raise ValueError("A run folder needs its workload as a file. Save it as CSV, or use the learner directly.")
    return None if source is None else Path(source)


def _default_folder(plan: dict[str, Any], is_default: bool) -> Path:
    name = f"{plan['env_id']}-{plan['algorithm']}-seed{plan['seed']}"
    return Path("runs", name if is_default else f"{name}-{short_digest(plan)[:6]}")


def _comparable(plan: dict[str, Any]) -> dict[str, Any]:
    """A workload counts by its contents, wherever its file lies."""
    settings = {name: value for name, value in plan["env_kwargs"].items() if name != "workload"}
    return {"workload": None, **plan, "env_kwargs": settings}


def _refuse_other_contents(run: Run, plan: dict[str, Any]) -> None:
    if (run.folder / "run.json").exists():
        now = _comparable(plan)
        refuse_other_run(run.folder, _comparable(run.plan), now, keys=now)
    elif run.folder.exists() and any(not file.name.startswith(".") for file in run.folder.iterdir()):
        raise FileExistsError(f"{run.folder} is not empty and is not a run folder. Choose another folder.")


def _parameters(learner: type[BaseAlgorithm]) -> dict[str, Any]:
    """The default of each argument of a learner and of its bases."""
    return {
        name: parameter.default
        for base in reversed(learner.__mro__)
        if issubclass(base, Learner) and "__init__" in vars(base)
        for name, parameter in inspect.signature(base.__init__).parameters.items()
        if parameter.kind is not parameter.VAR_KEYWORD and name not in ("self", "env", "seed", "_init_setup_model")
    }


def _defaults(model: Learner, given: dict[str, Any]) -> dict[str, Any]:
    """What a new learner took for the arguments that it was not given, as far as those are plain values."""
    values = {**_parameters(type(model)), **model.defaults_with(type(model.policy))}
    return {name: value for name, value in values.items() if name not in given and isinstance(value, int | float | str)}


def _warn_of_other_defaults(run: Run, now: dict[str, Any]) -> None:
    if (run.folder / "checkpoint.zip").exists():
        earlier = run.plan.get("defaults", {})
        if differing := [f"{name}={value}" for name, value in earlier.items() if now.get(name, value) != value]:
            warnings.warn(f"{run.folder} keeps the defaults that it began with: {', '.join(differing)}.", stacklevel=3)


def _new_model(recipe: Recipe, plan: dict[str, Any]) -> Learner:
    learner = resolve_name(recipe.learner)
    hyperparameters = {"policy": recipe.policy, **plan["hyperparameters"]}
    checks.known_names(hyperparameters, sorted(_parameters(learner)), "hyperparameter")
    venv = make_vec_env(plan["env_id"], plan["n_envs"], env_kwargs=plan["env_kwargs"])
    try:
        return learner(env=venv, seed=plan["seed"], **hyperparameters)
    except TypeError as error:
        raise ValueError(
            f"{recipe.algorithm} refused the hyperparameters {plan['hyperparameters']}: {error}"
        ) from error


def _resumed_model(fresh: Learner, run: Run) -> Learner:
    assert fresh.env is not None
    with reading(run.folder / "checkpoint.zip"):
        model = type(fresh).load(run.folder / "checkpoint.zip", fresh.env, device=fresh.device)
    model.abandon_episodes()
    return model
