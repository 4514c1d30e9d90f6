"""One calling convention for every kind of policy."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from pace_algos.common.rules import Rule
from pace_algos.evaluation.arena import Arena
from pace_algos.evaluation.batches import Batch
from pace_envs.masks import MASK_KEY


def takes_batches(policy: Any) -> bool:
    """Whether `policy` may play many episodes at once. A plain function could keep state, so it plays one."""
    if not (hasattr(policy, "predict") or callable(policy)):
        raise ValueError(f"A policy needs a predict method or must be a function, got {type(policy).__name__}.")
    return hasattr(policy, "predict")


def actor(policy: Any, arena: Arena, batch: Batch, deterministic: bool) -> Callable[[], Any]:
    """What gives the batch's next actions, for one round of episodes. A recurrent state is carried along."""
    normalize = _normalizer(policy, arena)
    if not takes_batches(policy):
        return lambda: [policy(normalize(batch.first_observation()))] * batch.size
    parameters = inspect.signature(policy.predict).parameters
    takes_mode = "deterministic" in parameters or any(one.kind is one.VAR_KEYWORD for one in parameters.values())
    options: dict[str, Any] = {"deterministic": deterministic} if takes_mode else {}

    def act() -> np.ndarray:
        observations = batch.observations()
        if "action_masks" in parameters:  # MaskablePPO would otherwise act without a mask.
            shown = observations.get(MASK_KEY) if isinstance(observations, dict) else None
            masks = [mask for mask in (shown, batch.masks()) if mask is not None]
            options["action_masks"] = np.all(masks, axis=0) if masks else None
        result = policy.predict(normalize(observations), **options)
        actions, state = result if isinstance(result, tuple) else (result, None)
        if state is not None:
            options["state"] = state
        if np.shape(actions)[:1] != (batch.size,):
            raise ValueError(
                f"predict() got a batch of {batch.size} observations and gave actions of shape {np.shape(actions)}. "
                "If it handles only one at a time, pass it as a plain function."
            )
        return actions

    return act


def _normalizer(policy: Any, arena: Arena) -> Callable[[Any], Any]:
    """The frozen `VecNormalize` of the model's own environment or else of the arena, unless that is applied already."""
    own = policy.get_vec_normalize_env() if isinstance(policy, BaseAlgorithm) else None
    normalizer = None if isinstance(policy, Rule) or arena.inner_normalizers() else own or arena.normalizer
    return (lambda observations: observations) if normalizer is None else normalizer.normalize_obs
