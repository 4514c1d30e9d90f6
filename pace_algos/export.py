"""Policies as ONNX files, which run without Python, torch or this package."""

import copy
import json
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from torch import nn

from pace_algos.common.files import atomic_path
from pace_algos.common.target_network import QuickPredict
from pace_algos.common.vec_env import AnyEnv, first_attribute, id_and_settings
from pace_algos.constrained.policies import ConstrainedPolicy
from pace_algos.discrete_sac.policies import SoftPolicy
from pace_algos.runs.policy_files import load_policy, load_pretrained, read_about
from pace_envs import ENV_IDS, checks
from pace_envs.extras import require
from pace_envs.offload.observation import FIRST_EDGE, layout_of

OPSET = 18
_ONLY_INPUT = "observation"
_LAYOUT_SETTINGS = ("max_edges", "histogram_bins", "histogram_width")


def export_onnx(
    policy: BaseAlgorithm | BasePolicy | str | os.PathLike[str],
    path: str | os.PathLike[str],
    env: AnyEnv | None = None,
    *,
    env_kwargs: dict[str, Any] | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write a policy's deterministic `predict` as one ONNX file, and return its inputs, outputs and metadata.

    The inputs are a batch of the environment's own observations, one input for each key of a Dict. Masking,
    normalisation (a model's `VecNormalize` too) and the clipping of actions happen inside.

    Args:
        policy: One of our learners or its policy, a run folder, a policy file, or an id for its shipped policy.
        env: For a stored policy, the id or environment whose spaces to build it on; by default the one it learned on.
        env_kwargs: Settings for that id, such as `max_edges`.
        overwrite: Whether to replace an earlier file.
    """
    onnx = require("onnx", "onnx")
    opset = getattr(require("onnxscript", "onnx"), f"opset{OPSET}")
    path = Path(path)
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name the file to write, such as {path / 'policy.onnx'}.")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another name, or replace it with --overwrite or overwrite=True.")
    if isinstance(policy, str | os.PathLike):
        policy, env = _load(os.fspath(policy), env, env_kwargs or {})
    elif env is not None or env_kwargs:
        raise ValueError("A policy in memory has its spaces already: env and env_kwargs are for stored policies.")
    else:
        env = policy.env if isinstance(policy, BaseAlgorithm) else None
    decision = _Decision(policy)

    def expm1(values: Any) -> Any:
        # ONNX has none, and exp(x) − 1 would lose the digits that tell targets apart for a tiny task.
        half = opset.Mul(values, opset.Constant(value_float=0.5))
        return opset.Mul(opset.Sinh(half), opset.Mul(opset.Exp(half), opset.Constant(value_float=2.0)))

    batch = torch.export.Dim("batch")
    with _quiet_exporter():
        program = torch.onnx.export(
            decision,
            (decision.example(),),
            input_names=list(decision.inputs),
            output_names=decision.outputs,
            dynamic_shapes=([{0: batch} for _ in decision.inputs],),
            custom_translation_table={torch.ops.aten.expm1.default: expm1},
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    # The exporter notes where each part came from, with paths of this machine.
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
    metadata = {"layout": _layout(decision.policy, env)} if isinstance(decision.policy, QuickPredict) else {}
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    with atomic_path(path) as partial:
        partial.write_bytes(model.SerializeToString())

    def describe(value: Any) -> dict[str, Any]:
        tensor = value.type.tensor_type
        shape = [axis.dim_param or axis.dim_value for axis in tensor.shape.dim]
        return {"type": onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name, "shape": shape}

    ports = {"inputs": graph.input, "outputs": graph.output}
    return {side: {value.name: describe(value) for value in values} for side, values in ports.items()} | metadata


class _Decision(nn.Module):
    """All that `predict` does between observations and deterministic actions, as tensor operations."""

    def __init__(self, source: Any):
        super().__init__()
        is_model = isinstance(source, BaseAlgorithm)
        policy = source.policy if is_model else source
        if not isinstance(policy, SoftPolicy | ConstrainedPolicy):
            raise ValueError(
                f"Only policies of DiscreteSAC and the constrained learners export, not {type(source).__name__}."
            )
        self.policy = copy.deepcopy(policy).cpu()
        self.normalizer: VecNormalize | None = source.get_vec_normalize_env() if is_model else None
        space = policy.observation_space
        self.is_dict = isinstance(space, spaces.Dict)
        self.inputs: dict[str, Any] = dict(space.spaces) if isinstance(space, spaces.Dict) else {_ONLY_INPUT: space}
        self.outputs = ["action"] if isinstance(policy.action_space, spaces.Box) else ["action", "probabilities"]
        if clash := set(self.inputs) & set(self.outputs):
            raise ValueError(f"The observation's key {clash.pop()!r} is also the name of an output. Rename that key.")
        self.eval()

    def example(self) -> list[torch.Tensor]:
        # A batch of one would be taken for a fixed size.
        return [torch.from_numpy(np.zeros((2, *space.shape), dtype=space.dtype)) for space in self.inputs.values()]

    def _normalize(self, key: str, values: torch.Tensor) -> torch.Tensor:
        normalizer = self.normalizer
        if normalizer is None or not normalizer.norm_obs:
            return values
        moments = normalizer.obs_rms.get(key) if isinstance(normalizer.obs_rms, dict) else normalizer.obs_rms
        if moments is None:
            return values
        deviation = torch.tensor(np.sqrt(moments.var + normalizer.epsilon))
        return ((values - torch.tensor(moments.mean)) / deviation).clamp(-normalizer.clip_obs, normalizer.clip_obs)

    def forward(self, inputs: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        entries = {key: self._normalize(key, values) for key, values in zip(self.inputs, inputs, strict=True)}
        observations, policy = entries if self.is_dict else entries[_ONLY_INPUT], self.policy
        if isinstance(policy, SoftPolicy):
            log_probs = policy.action_log_probs(observations)
            return log_probs.argmax(dim=-1) + policy.first_action, log_probs.exp()
        distribution = policy.distribution(policy.features(observations), policy.legal_actions(observations))
        if isinstance(space := policy.action_space, spaces.Box):
            low, high = (torch.tensor(end, dtype=torch.float32) for end in (space.low, space.high))
            return (distribution.mode().reshape(-1, *space.shape).clamp(low, high),)
        return distribution.mode(), distribution.log_probs.softmax(dim=-1)


def _load(source: str, env: AnyEnv | None, env_kwargs: dict[str, Any]) -> tuple[BasePolicy, AnyEnv]:
    """A stored policy, and the environment that it is built on."""
    if isinstance(env, str):
        checks.known_names([env.removeprefix("pace_envs:")], gym.registry, "environment id")
    if source in ENV_IDS and env is not None and id_and_settings(env)[0] != source:
        raise ValueError(f"The policy shipped for {source} needs an environment of that id.")
    about: dict[str, Any] = {"env_id": source} if source in ENV_IDS else read_about(source)
    if env is None:
        if about.get("env_id") not in ENV_IDS:
            raise ValueError(f"{source} names none of our ids. Give its environment with --env or env=.")
        env = about["env_id"]
    if isinstance(env, str):
        settings = about.get("env_kwargs", {}) if about.get("env_id", env) == env else {}
        if "MEC-Offload-" in env:
            # The rest shapes no observation, and may name a workload file that is gone.
            settings = {name: settings[name] for name in _LAYOUT_SETTINGS if name in settings}
        env = gym.make(env, **settings | env_kwargs)
    elif env_kwargs:
        raise ValueError("env_kwargs goes with an id, not with an environment that is already made.")
    return load_pretrained(env) if source in ENV_IDS else load_policy(source, env), env


def _layout(policy: BasePolicy, env: Any) -> dict[str, Any]:
    """The keywords of `LiveSite` that must agree with an offloading policy. Only `env` knows the bins' width."""
    targets, bins = layout_of(policy.observation_space)
    layout = {"max_edges": targets - FIRST_EDGE, "histogram_bins": bins}
    if isinstance(env, VecEnv):
        settings = first_attribute(env, "settings")
    else:
        settings = env and getattr(getattr(env.unwrapped, "simulator", None), "settings", None)
    return layout if settings is None else layout | {"histogram_width": settings.histogram_width}


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """The exporter remarks on torchvision and on its own internals, which users can do nothing about."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=FutureWarning)
            warnings.filterwarnings("ignore", "# The axis name")
            yield
    finally:
        logger.setLevel(level)
