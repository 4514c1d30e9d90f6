"""Reading what format 1 stored. Its files stay as they are until their run goes on."""

import base64
import collections
import io
import json
import pickle
import re
import zipfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from pace_algos.runs.plain import STANDS_FOR, own_id, settings_for_spaces

FORMAT_1_CHECKPOINT = "checkpoint.zip"


def _file_name(path: str) -> str:
    return re.split(r"[\\/]", path)[-1]


def plan_from_format_1(plan: dict[str, Any]) -> dict[str, Any]:
    """It had the paths of a workload and of TensorBoard's folder, with the workload's hash beside the settings."""
    plan, settings = dict(plan), dict(plan.get("env_kwargs", {}))
    if (digest := plan.pop("workload", None)) is not None:
        plan["env_kwargs"] = {**settings, "workload": {STANDS_FOR: _file_name(settings["workload"]), "sha256": digest}}
    if "hyperparameters" in plan:
        plan["hyperparameters"] = {k: v for k, v in plan["hyperparameters"].items() if k != "tensorboard_log"}
    if plan.get("algorithm") in ("focops", "epo") and "temperature" in plan.get("defaults", {}):
        # It noted PCPO's in place of the one that was used.
        plan["defaults"] = {**plan["defaults"], "temperature": 1.5 if plan["algorithm"] == "focops" else 0.1}
    return plan


def policy_from_format_1(description: dict[str, Any]) -> dict[str, Any]:
    """It named no layout and no spaces, and what it knew of them was among the settings in `about`."""
    about = plan_from_format_1(description.get("about", {}))
    settings, added = about.get("env_kwargs", {}), {}
    if str(description.get("policy")).endswith("/offload") or "histogram_width" in settings:
        width = {"histogram_width": settings.get("histogram_width", 0.25)} if "env_kwargs" in about else {}
        added["observation_layout"] = {"name": "offload", "version": 1, **width}
    if about.get("env_id") == "MEC-Offload-Constrained-v0":
        added["episode_tasks"] = settings.get("num_tasks", 100)
    return {**description, **added, "about": about}


def format_1_env(description: dict[str, Any], path: Any) -> gym.Env:
    """An environment with the spaces of a policy that stored none."""
    about = description["about"]
    return gym.make(own_id(about, path), **settings_for_spaces(about))


class _Dtype:
    def __init__(self, code: str, *_: Any):
        self.dtype = np.dtype(code)
        if self.dtype.kind not in "biuf":
            raise pickle.UnpicklingError(f"arrays of {code} are not data")

    def __setstate__(self, state: Any) -> None:
        pass


def _array(buffer: bytes, kind: _Dtype, shape: tuple[int, ...], order: Any = "C") -> np.ndarray:
    return np.frombuffer(buffer, kind.dtype).reshape(shape, order=order).copy()


class _DataUnpickler(pickle.Unpickler):
    """Imports and calls nothing that a pickle names. Our own classes come out as bare holders of their attributes."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("pace_algos.") or name == "LinearSchedule":
            return SimpleNamespace
        readers = {
            "deque": collections.deque,
            "dtype": _Dtype,
            "_frombuffer": _array,
            "scalar": lambda kind, buffer: _array(buffer, kind, ()).item(),
        }
        if name not in readers:
            raise _NotData
        return readers[name]


class _NotData(Exception):
    pass


def read_format_1_checkpoint(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """A model's attributes and its torch state, from SB3's zip. Spaces, classes and functions are passed over."""
    with zipfile.ZipFile(path) as archive:
        attributes = {}
        for name, value in json.loads(archive.read("data")).items():
            if isinstance(value, dict) and ":serialized:" in value:
                try:
                    value = _DataUnpickler(io.BytesIO(base64.b64decode(value[":serialized:"]))).load()
                except _NotData:
                    continue
            attributes[name] = value
        states = {
            name.removesuffix(".pth"): torch.load(io.BytesIO(archive.read(name)), "cpu", weights_only=True)
            for name in archive.namelist()
            if name.endswith(".pth") and name != "pytorch_variables.pth"
        }
    if "return_steps" in attributes:  # Discrete-SAC had no groups.
        attributes["shared_episodes"] = 1
    return attributes, states
