import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test, seed_test
from pettingzoo.utils import turn_based_aec_to_parallel

from pace_algos import Greedy
from pace_envs import offload


def parallel_env(**settings):
    return turn_based_aec_to_parallel(offload.env(**settings))


# PettingZoo exempts its own masked environments from these two warnings by name.
@pytest.mark.filterwarnings("error", "ignore:Observation is not a NumPy", "ignore:Observation space for each agent")
def test_pettingzoo_api_and_seed_tests():
    api_test(offload.env())
    seed_test(offload.env)
    parallel_api_test(parallel_env(), num_cycles=150)
    parallel_seed_test(parallel_env)


def test_an_episode_equals_the_single_agent_one():
    single, turns = gym.make("MEC-Offload-MO-v0"), offload.env()
    seen, _ = single.reset(seed=5)
    turns.reset(seed=5)
    policy, total, returns, order = Greedy(single), 0.0, dict.fromkeys(turns.agents, 0.0), []
    for agent in turns.agent_iter():
        own, reward, _, truncated, _ = turns.last()
        returns[agent] += reward
        if truncated:
            turns.step(None)
            continue
        assert data_equivalence(own, seen, exact=True)
        assert turns.state_space.contains(turns.state())
        order.append(agent)
        action, _ = policy.predict(own)
        turns.step(action)
        seen, reward, *_ = single.step(action)
        total += reward
    assert order == [f"user_{user}" for user in offload.task_records(single).user]
    assert list(returns.values()) == pytest.approx([total] * 10)
    np.testing.assert_array_equal(offload.task_records(turns).completion, offload.task_records(single).completion)


def test_a_waiting_agent_sees_its_own_device_and_no_task():
    env = parallel_env(num_users=3, load=1000)
    env.reset(seed=0)
    for _ in range(20):
        seen, _, _, _, infos = env.step(dict.fromkeys(env.agents, 0))
    placed = np.bincount(offload.task_records(env).user)
    for agent, tasks in zip(env.agents, placed, strict=True):
        parts, in_turn = offload.observation_parts(seen[agent]), agent == infos[agent]["active_agent"]
        assert parts.queue_length[0] == tasks
        assert (parts.mask.sum() > 1) == (parts.task_cycles > 0) == parts.latency.any() == in_turn
    assert np.expm1(env.state()[-3 * 22 :].reshape(3, 22)[:, 1]) == pytest.approx(placed)
