import os
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode
from stable_baselines3 import PPO

from pace_algos import make_vec_env
from pace_envs.velocity.tasks import TASKS

pytest.importorskip("mujoco")

IDS = [f"Safe-{robot}-Velocity-v0" for robot in TASKS]
HOPPER = IDS[0]


def actions_for(envs, steps):
    envs.action_space.seed(0)
    return [envs.action_space.sample() for _ in range(steps)]


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("env_id", IDS)
def test_batch_equals_gymnasiums_own_environments_bit_for_bit(env_id, mode):
    batch = gym.make_vec(env_id, 3, max_episode_steps=25, autoreset_mode=mode, num_threads=2)
    singles = gym.make_vec(env_id, 3, "sync", {"autoreset_mode": mode}, max_episode_steps=25)
    assert data_equivalence(batch.reset(seed=4), singles.reset(seed=4), exact=True)
    terminations = ends = 0
    for actions in actions_for(batch, 80):
        ours, theirs = batch.step(actions), singles.step(actions)
        assert data_equivalence(ours, theirs, exact=True)
        terminations, ends = terminations + ours[2].sum(), ends + (ours[2] | ours[3]).sum()
    assert ends >= 9
    assert terminations > 0 or env_id.split("-")[1] in ("Ant", "HalfCheetah", "Swimmer")


def test_ids_supply_their_limits():
    limits = [gym.make(env_id).get_wrapper_attr("cost_limit") for env_id in IDS]
    assert limits == [250, 333, 465, 450, 25, 25]
    assert make_vec_env(HOPPER, 2, cost_limit=25).get_attr("cost_limit") == [25, 25]
    assert gym.make(gym.make(HOPPER, cost_limit=3).spec).get_wrapper_attr("cost_limit") == 3


def test_the_threshold_is_a_setting():
    envs = gym.make_vec("Safe-HalfCheetah-Velocity-v0", 50, velocity_threshold=0.1)
    envs.reset(seed=0)
    info = envs.step(actions_for(envs, 1)[0])[4]
    assert 0 < info["cost"].sum() < 50
    np.testing.assert_array_equal(info["cost"], info["x_velocity"] > 0.1)


@pytest.mark.parametrize("make", [gym.make, gym.make_vec])
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cost_limt": 1}, "Did you mean 'cost_limit'"),
        ({"cost_limit": -1}, "cost_limit must be"),
        ({"velocity_threshold": float("nan")}, "velocity_threshold must be"),
        ({"width": 0}, "width must be"),
        ({"robot": "Hoper"}, "Did you mean 'Hopper'"),
    ],
)
def test_bad_settings_are_named(make, settings, message):
    with pytest.raises(ValueError, match=message):
        make(HOPPER, **settings)


def test_shortening_brings_one_time_limit_forward_once():
    venv = make_vec_env("Safe-Swimmer-Velocity-v0", 2, seed=0, max_episode_steps=5)
    venv.reset()
    venv.env_method("shorten_episode", 3, indices=1)
    dones = np.array([venv.step(np.zeros((2, 2)))[2] for _ in range(10)])
    assert [(np.flatnonzero(column) + 1).tolist() for column in dones.T] == [[5, 10], [2, 7]]


def test_stock_ppo_trains():
    model = PPO("MlpPolicy", make_vec_env(HOPPER, 4), n_steps=64, n_epochs=1, seed=0).learn(256)
    assert len(model.ep_info_buffer) > 0


def test_making_the_tasks_is_silent_and_needs_no_torch(tmp_path):
    script = (
        "import sys, gymnasium as gym\n"
        "for make in gym.make, gym.make_vec: make('pace_envs:Safe-HalfCheetah-Velocity-v0').reset()\n"
        "assert 'torch' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr, list(tmp_path.iterdir())) == ("", "", [])


@pytest.mark.skipif("MUJOCO_GL" not in os.environ, reason="Set MUJOCO_GL, for instance to osmesa.")
def test_the_batch_draws_each_robot_as_the_single_environment_does():
    options = {"render_mode": "rgb_array", "width": 96, "height": 64}
    envs, env = gym.make_vec(HOPPER, 2, **options), gym.make(HOPPER, **options)
    envs.reset(seed=0)
    env.reset(seed=1)
    for actions in actions_for(envs, 8):
        envs.step(actions)
        env.step(actions[1])
    first, second = (frame.astype(float) for frame in envs.render())
    single = env.render()
    assert single.shape == (64, 96, 3)
    assert np.abs(second - single).mean() < np.abs(first - single).mean() / 2
    envs.close()
    env.close()
