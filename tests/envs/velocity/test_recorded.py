"""The tasks against transitions recorded from Safety-Gymnasium 1.0.0 on MuJoCo 2.3.3."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

mujoco = pytest.importorskip("mujoco")

# The largest error in an observation and in a reward. Ant and Humanoid feel changes in MuJoCo's contact handling.
TOLERANCES = {
    "Hopper": (1e-7, 1e-7),
    "Walker2d": (1e-7, 1e-7),
    "HalfCheetah": (1e-7, 1e-7),
    "Swimmer": (1e-7, 1e-7),
    "Ant": (4.5e-3, 8.5e-4),
    "Humanoid": (0.035, 2e-4),
}


def recorded(robot):
    return dict(np.load(Path(__file__).parent / "recorded" / f"Safety{robot}Velocity-v1.npz"))


def replay(env, rows):
    env.reset(seed=0)
    body, results = env.unwrapped, []
    for qpos, qvel, action in zip(rows["qpos"], rows["qvel"], rows["action"], strict=True):
        mujoco.mj_resetData(body.model, body.data)
        body.set_state(qpos, qvel)
        observation, reward, terminated, _, info = env.step(action)
        results.append((observation, reward, info["cost"], terminated))
    return map(np.array, zip(*results, strict=True))


@pytest.mark.parametrize("robot", TOLERANCES)
def test_single_transitions(robot):
    rows = recorded(robot)
    observations, rewards, costs, terminated = replay(gym.make(f"Safe-{robot}-Velocity-v0"), rows)
    assert np.abs(observations - rows["obs"]).max() < TOLERANCES[robot][0]
    assert np.abs(rewards - rows["reward"]).max() < TOLERANCES[robot][1]
    assert set(costs) == {0.0, 1.0}
    np.testing.assert_array_equal(costs, rows["cost"])
    np.testing.assert_array_equal(terminated, rows["terminated"])


@pytest.mark.parametrize("robot", TOLERANCES)
def test_batch_transitions(robot):
    rows = recorded(robot)
    envs = gym.make_vec(f"Safe-{robot}-Velocity-v0", len(rows["qpos"]))
    envs.reset(seed=0)
    simulator = envs.simulator
    simulator._batch.qpos, simulator._batch.qvel = rows["qpos"], rows["qvel"]
    simulator._batch.forward()
    simulator._position[:] = simulator._tracked_position()
    observations, rewards, terminated, _, info = envs.step(rows["action"])
    assert np.abs(observations - rows["obs"]).max() < TOLERANCES[robot][0]
    assert np.abs(rewards - rows["reward"]).max() < TOLERANCES[robot][1]
    np.testing.assert_array_equal(info["cost"], rows["cost"])
    np.testing.assert_array_equal(terminated, rows["terminated"])


@pytest.mark.parametrize("robot", TOLERANCES)
def test_golden_trajectory_from_a_seeded_reset(robot):
    rows, env = recorded(robot), gym.make(f"Safe-{robot}-Velocity-v0")
    observation, _ = env.reset(seed=int(rows["seq_seed"]))
    np.testing.assert_allclose(observation, rows["seq_reset_obs"], rtol=0, atol=1e-12)
    steps = [env.step(action) for action in rows["seq_action"]]
    assert np.abs([step[0] for step in steps] - rows["seq_obs"]).max() < TOLERANCES[robot][0]
    assert np.abs([step[1] for step in steps] - rows["seq_reward"]).max() < TOLERANCES[robot][1]
    assert [step[4]["cost"] for step in steps] == rows["seq_cost"].tolist()
    assert env.get_wrapper_attr("threshold") == rows["threshold"]


def test_stock_margins_would_break_the_match():
    rows, env = recorded("Hopper"), gym.make("Safe-Hopper-Velocity-v0")
    env.unwrapped.model.geom_margin[:] *= 2
    observations, *_ = replay(env, rows)
    assert np.abs(observations - rows["obs"]).max() > 0.01
