"""The horizon counts the learner's own steps, whatever cuts the episodes off."""

import gymnasium as gym
import pytest
from algos.constrained.toy_envs import Throttle
from gymnasium.wrappers import RepeatAction, TimeLimit
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from pace_algos import PCPO
from pace_envs import FunctionCost


def falling():
    """Ends by itself after 12 steps, long before any time limit."""
    return Throttle(length=12, terminates=True)


def horizon(make, vectorize=DummyVecEnv):
    """With a cost of 1 for each of the learner's steps, the expected cost is the number of steps charged."""
    envs = vectorize([lambda: FunctionCost(make(), lambda *_: 1.0)])
    model = PCPO("MlpPolicy", envs, 1, charge_full_horizon=True, n_steps=32, seed=0).learn(32)
    envs.close()
    return model.logger.name_to_value["train/expected_cost"]


@pytest.mark.parametrize(
    ("make", "steps"),
    [
        (lambda: TimeLimit(falling(), 100), 100),
        (lambda: TimeLimit(TimeLimit(falling(), 100), 500), 100),
        (lambda: RepeatAction(TimeLimit(falling(), 102), 4), 26),
        (lambda: TimeLimit(RepeatAction(TimeLimit(falling(), 400), 4), 200), 100),
        (lambda: TimeLimit(Throttle(length=7), 100), 7),
        (lambda: Throttle(length=7), 7),
        (falling, 12),
    ],
)
def test_the_horizon(make, steps):
    assert horizon(make) == pytest.approx(steps)


def test_the_horizon_in_a_subprocess_whose_spec_holds_a_lambda():
    def make():
        return RepeatAction(gym.make("Pendulum-v1", max_episode_steps=400), 4)

    assert horizon(make, lambda makers: SubprocVecEnv(makers, "fork")) == pytest.approx(100)
