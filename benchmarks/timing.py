"""Timing in CPU time, and side by side with CartPole."""

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

Work = Callable[[], int]
"""Does some work and returns how many environment steps that was."""

ROUNDS = 3
_ROUND_SECONDS = 0.03


def single_env_steps(env: gym.Env, actions: list) -> Work:
    """Step one environment through `actions`, resets included."""
    env.reset(seed=0)

    def work() -> int:
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        return len(actions)

    return work


def batch_steps(envs: Any, actions: list) -> Work:
    """Step a Gymnasium or SB3 vector environment through `actions`, each a batch."""
    envs.reset()

    def work() -> int:
        for batch in actions:
            envs.step(batch)
        return len(actions) * envs.num_envs

    return work


def _rate(work: Work) -> float:
    start, steps = time.process_time(), 0
    while (seconds := time.process_time() - start) < _ROUND_SECONDS:
        steps += work()
    return steps / seconds


def steps_per_second(work: Work) -> float:
    """The median over some rounds. The first call, which may compile, does not count."""
    work()
    return statistics.median(_rate(work) for _ in range(ROUNDS))


def microseconds(call: Callable[[], Any]) -> float:
    """The time of one call."""

    def work() -> int:
        for _ in range(20):  # Reading the clock takes longer than the quickest calls.
            call()
        return 20

    return 1e6 / steps_per_second(work)


@functools.cache
def cartpole() -> Work:
    return single_env_steps(gym.make("CartPole-v1"), np.random.default_rng(0).integers(2, size=1000).tolist())


def against_cartpole(work: Work) -> float:
    """The median ratio of steps per CPU-second to CartPole's, timed in turn with it."""
    work()
    return statistics.median(_rate(work) / _rate(cartpole()) for _ in range(ROUNDS))


def figure(value: float) -> str:
    """Three significant digits, without an exponent."""
    return f"{float(f'{value:.3g}'):,.10g}"
