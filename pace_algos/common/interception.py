"""Listening in on the steps of environments in this process."""

import copy
import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import gymnasium as gym
from gymnasium.vector import SyncVectorEnv, VectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv


def local_envs(venv: VecEnv | VectorEnv) -> list[gym.Env]:
    """The single environments of a batch. A native batch has none, and those in other processes are out of reach."""
    return inner.envs if isinstance(inner := venv.unwrapped, DummyVecEnv | SyncVectorEnv) else []


class _Interception:
    def __init__(self, layer: gym.Env, function: Callable[..., Any]):
        self.layer, self.step, self.function = layer, layer.step, function

    def __call__(self, action: Any) -> Any:
        return self.function(self.step, action)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy of the environment gets its own plain step back.
        is_method = getattr(self.step, "__self__", None) is self.layer
        return functools.partial, (type(self.layer).step, self.layer) if is_method else (self.step,)


@contextmanager
def intercepted(layer: gym.Env, function: Callable[[Callable[[Any], Any], Any], Any]) -> Iterator[None]:
    """Make `layer.step(action)` call `function(step, action)`, with the step that the layer had."""
    earlier = vars(layer).get("step")
    vars(layer)["step"] = _Interception(layer, function)
    try:
        yield
    finally:
        del layer.step
        if earlier is not None:
            vars(layer)["step"] = earlier


def _copy_if_last(step: Callable[[Any], Any], action: Any) -> Any:
    result = step(action)
    return (copy.deepcopy(result[0]), *result[1:-1], dict(result[-1])) if result[2] or result[3] else result


@contextmanager
def last_steps_copied(venv: VecEnv) -> Iterator[None]:
    """SB3 resets before it copies an episode's last observation and info, which an environment may write over."""
    with ExitStack() as undo:
        for env in local_envs(venv):
            undo.enter_context(intercepted(env, _copy_if_last))
        yield
