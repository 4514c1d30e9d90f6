"""Wrappers that repeat actions must not lose cost."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import RepeatAction, TimeLimit
from stable_baselines3.common.atari_wrappers import MaxAndSkipEnv
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from pace_algos import PCPO
from pace_algos.common.costs import audited_costs
from pace_algos.common.envs import layers
from pace_envs import FunctionCost


class Toll(gym.Env):
    """Every step costs 1."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)
    steps = 0

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, dtype=np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.zeros(1, dtype=np.float32), 0.0, False, False, {"cost": 1.0}


class OwnSkip(gym.Wrapper):
    def step(self, action):
        self.env.step(action)
        return self.env.step(action)


class Summing(gym.Wrapper):
    def step(self, action):
        first = self.env.step(action)[-1]["cost"]
        *values, info = self.env.step(action)
        info["cost"] += first
        return *values, info


def first_cost(env):
    with audited_costs([env]):
        env.reset()
        return env.step(0)[-1]["cost"]


@pytest.mark.parametrize(
    ("wrap", "name"),
    [
        (lambda env: RepeatAction(env, 4), "RepeatAction"),
        (lambda env: TimeLimit(MaxAndSkipEnv(env), 5), "MaxAndSkipEnv"),
        (lambda env: OwnSkip(FunctionCost(env, lambda *step: 3)), "OwnSkip"),
        (lambda env: Summing(OwnSkip(env)), "OwnSkip"),
        (lambda env: RepeatAction(OwnSkip(env), 2), "OwnSkip"),
        (lambda env: FunctionCost(OwnSkip(env), lambda *step: 2 * step[-1]["cost"]), "OwnSkip"),
        (lambda env: FunctionCost(OwnSkip(env), lambda *step: step[-1]["cost"]), "OwnSkip"),
    ],
)
def test_lost_cost_names_the_wrapper(wrap, name):
    env = wrap(Toll())
    with pytest.raises(ValueError, match=name):
        first_cost(env)
    assert not any("step" in vars(layer) for layer in layers(env))


@pytest.mark.parametrize(
    ("wrap", "cost"),
    [
        (lambda env: Summing(Summing(env)), 4),
        (lambda env: RepeatAction(env, 1), 1),
        (lambda env: FunctionCost(RepeatAction(env, 4), lambda *step: 1.0), 1),
    ],
)
def test_summed_and_outer_costs_pass(wrap, cost):
    assert first_cost(wrap(Toll())) == cost


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_made_during_the_audit_steps_itself(duplicate):
    env = OwnSkip(Toll())
    with audited_costs([env]):
        twin = duplicate(env)
        assert twin.step(0)[-1] == {"cost": 1.0}
    assert (env.unwrapped.steps, twin.unwrapped.steps) == (0, 2)


@pytest.mark.parametrize("vectorize", [DummyVecEnv, lambda makers: SubprocVecEnv(makers, "fork")])
def test_learners_refuse_lost_cost(vectorize):
    envs = vectorize([lambda: TimeLimit(RepeatAction(Toll(), 4), 5)])
    with pytest.raises(ValueError, match="RepeatAction"):
        PCPO("MlpPolicy", envs, cost_limit=5, rollout_size=32).learn(32)
    envs.close()
