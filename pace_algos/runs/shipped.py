"""The policies that come with the package."""

from pathlib import Path

from stable_baselines3.common.policies import BasePolicy

from pace_algos.common.envs import AnyEnv, attribute, made, name_of
from pace_algos.runs.policy_files import load_policy, read_about

SHIPPED_FOLDER = Path(__file__).parents[1] / "weights"


class NotShipped(ValueError):
    """No shipped policy is for this task."""


def load_pretrained(env: AnyEnv, device: str = "cpu") -> BasePolicy:
    """The shipped policy for an id or environment, built on that environment's spaces."""
    name, env = name_of(env), made(env)
    env_id, shipped = attribute(env, "pace_id"), sorted(file.stem for file in SHIPPED_FOLDER.glob("*.json"))
    if env_id not in shipped:
        raise NotShipped(f"No policy is shipped for {name}. There are policies for: {', '.join(shipped)}.")
    for setting in read_about(SHIPPED_FOLDER / env_id).get("not_for", []):
        if attribute(env, setting) is not None:
            raise NotShipped(f"The policy shipped for {env_id} is not for a {setting}. Train one with that setting.")
    return load_policy(SHIPPED_FOLDER / env_id, env, device)
