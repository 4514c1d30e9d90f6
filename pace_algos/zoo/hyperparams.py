"""The Zoo's hyperparameter file for our learners. It has the sizes of `pace train`; the rest are their defaults."""

from typing import Any

from pace_algos.jobs import family
from pace_envs import ENV_IDS

# The Zoo's "default" serves other people's ids, and MEC-AoI-v0, for which nothing is tuned.
hyperparams: dict[str, dict[str, Any]] = {"default": {"policy": "MlpPolicy", "n_envs": 8, "n_timesteps": 1_000_000}}

for env_id in ENV_IDS.keys() - {"MEC-AoI-v0", "MEC-Offload-Vector-v0"}:
    recipe = family(env_id).recipe(env_id, None)
    sizes = {"policy": recipe.policy, "n_envs": recipe.n_envs, "n_timesteps": recipe.steps}
    hyperparams[env_id] = sizes | recipe.hyperparameters
