"""Policies as safetensors plus JSON: the form to pass around, since loading it runs no code."""

import hashlib
import os
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import safetensors.torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy

from pace_algos.common.files import atomic_path, read_json, write_json
from pace_algos.common.vec_env import AnyEnv, first_attribute, id_and_settings, spaces_of
from pace_envs import checks
from pace_envs.offload import OffloadSettings

SHIPPED_FOLDER = Path(__file__).parents[1] / "weights"

# A file can only name a key of this table. The keys are part of the stored format; the classes may move.
# Each class takes (observation_space, action_space, lr_schedule, **settings), gives those settings back as plain
# data from `portable_settings()`, and keeps all else that it needs to act, statistics included, in `state_dict()`.
_POLICY_CLASSES = {
    "discrete-sac/mlp": "pace_algos.discrete_sac.policies:MlpPolicy",
    "discrete-sac/multi-input": "pace_algos.discrete_sac.policies:MultiInputPolicy",
    "discrete-sac/offload": "pace_algos.discrete_sac.offload_policy:OffloadPolicy",
    "constrained/mlp": "pace_algos.constrained.policies:MlpPolicy",
    "constrained/multi-input": "pace_algos.constrained.policies:MultiInputPolicy",
    "constrained/offload": "pace_algos.constrained.offload_policy:OffloadPolicy",
}


def _file_pair(path: str | os.PathLike[str]) -> tuple[Path, Path]:
    """The weights and JSON files for a folder, for either file, or for their common stem."""
    path = Path(path)
    stem = str(path / "policy") if path.is_dir() else str(path).removesuffix(".json").removesuffix(".safetensors")
    return Path(f"{stem}.safetensors"), Path(f"{stem}.json")


def _existing_pair(path: str | os.PathLike[str]) -> tuple[Path, Path]:
    weights_file, json_file = _file_pair(path)
    if not json_file.exists():
        raise FileNotFoundError(f"There is no policy at {path}: {json_file} is missing.")
    return weights_file, json_file


def read_about(path: str | os.PathLike[str]) -> dict[str, Any]:
    """What `save_policy` stored on where a policy comes from."""
    return read_json(_existing_pair(path)[1]).get("about", {})


def save_policy(
    policy: BasePolicy | BaseAlgorithm,
    path: str | os.PathLike[str],
    *,
    about: dict[str, Any] | None = None,
    overwrite: bool = False,
) -> None:
    """Write `path.safetensors` and `path.json`, or `policy.*` inside `path` if that is a folder.

    Args:
        policy: One of our learners, or its policy.
        about: Plain data on where the policy comes from, stored in the JSON.
        overwrite: Whether to replace an earlier policy.
    """
    if isinstance(policy, BaseAlgorithm):
        normalizer = policy.get_vec_normalize_env()
        if normalizer is not None and normalizer.norm_obs:
            raise ValueError("This policy needs its VecNormalize statistics: use model.save and VecNormalize.save.")
        settings = first_attribute(policy.env, "settings")
        if isinstance(settings, OffloadSettings):
            about = {"env_kwargs": {"histogram_width": settings.histogram_width}, **(about or {})}
        policy = policy.policy
    home = f"{type(policy).__module__}:{type(policy).__name__}"
    kind = next((kind for kind, known_home in _POLICY_CLASSES.items() if known_home == home), None)
    if kind is None:
        raise ValueError(f"Only pace-rl's own policies can be stored without code, not {home}. Use model.save.")
    weights_file, json_file = _file_pair(path)
    if json_file.exists() and not overwrite:
        raise FileExistsError(f"{json_file} exists. Pass overwrite=True to replace it.")
    settings = policy.portable_settings()  # type: ignore[operator]
    weights = safetensors.torch.save({name: value.cpu().clone() for name, value in policy.state_dict().items()})
    description = {"policy": kind, "settings": settings, "sha256": hashlib.sha256(weights).hexdigest()}
    if (cost_limit := getattr(policy, "cost_limit", None)) is not None:
        description["cost_limit"] = cost_limit
    with atomic_path(weights_file) as partial:
        partial.write_bytes(weights)
        write_json(json_file, {**description, "about": about or {}})


def load_policy(path: str | os.PathLike[str], env: AnyEnv, device: str = "cpu") -> BasePolicy:
    """Load what `save_policy` wrote, a run folder's final policy or a saved NIS, built on the spaces of `env`."""
    weights_file, json_file = _existing_pair(path)
    if "scheduler" in read_json(json_file):
        return resolve_name("pace_algos:NIS").load(json_file, env)
    description = read_json(json_file, "policy", "settings", "sha256")
    checks.known_names([description["policy"]], _POLICY_CLASSES, f"policy in {json_file}:")
    weights = weights_file.read_bytes()
    if hashlib.sha256(weights).hexdigest() != description["sha256"]:
        raise ValueError(f"{weights_file} is damaged, or does not belong to {json_file.name}.")
    _check_histogram_width(description.get("about", {}), env)
    policy_class = resolve_name(_POLICY_CLASSES[description["policy"]])
    try:
        policy = policy_class(*spaces_of(env), lambda _: 0.0, **description["settings"])
        policy.load_state_dict(safetensors.torch.load(weights))
    except (RuntimeError, TypeError, ValueError) as error:
        cause = " ".join(" ".join(str(error).splitlines()[:2]).split())
        raise ValueError(f"The policy at {path} does not fit this environment. {cause}") from error
    if "cost_limit" in description:
        policy.cost_limit = description["cost_limit"]
    policy.set_training_mode(False)
    return policy.to(device)


def _check_histogram_width(about: dict[str, Any], env: AnyEnv) -> None:
    """This one setting changes what an observation means but not its space."""
    if "env_kwargs" not in about:
        return
    try:
        _, settings = id_and_settings(env)
    except ValueError:
        return
    trained, given = (
        one.get("histogram_width", OffloadSettings.histogram_width) for one in (about["env_kwargs"], settings)
    )
    if trained != given:
        raise ValueError(f"The policy does not fit this environment: it learned with histogram_width={trained}.")


def load_pretrained(env: AnyEnv, device: str = "cpu") -> BasePolicy:
    """The shipped policy for an id or environment, built on that environment's spaces."""
    env_id, _ = id_and_settings(env)
    shipped = sorted(file.stem for file in SHIPPED_FOLDER.glob("*.json"))
    if env_id not in shipped:
        raise ValueError(f"No policy is shipped for {env_id}. There are policies for: {', '.join(shipped)}.")
    return load_policy(SHIPPED_FOLDER / env_id, env, device)
