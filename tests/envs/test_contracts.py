"""What every id promises."""

import copy
import pickle
import random
import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils import env_checker
from gymnasium.vector import AutoresetMode
from stable_baselines3.common import env_checker as sb3_checker
from stable_baselines3.common import env_util

from pace_algos import make_vec_env
from pace_algos.seeds import MAX_EPISODES, evaluation_seed, training_seed
from pace_envs import ENV_IDS, aoi, offload
from pace_envs.simulator import MAX_ENVS
from pace_envs.vector_env import SimulatorVectorEnv

MEC_IDS = [env_id for env_id in ENV_IDS if env_id.startswith("MEC-")]
SCALAR_IDS = [env_id for env_id in MEC_IDS if "Vector" not in env_id]


def short(env_id):
    return {"horizon": 4} if "AoI" in env_id else {"num_tasks": 4}


def assert_same(ours, theirs):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        for key in theirs.keys() - {"t"}:
            assert_same(ours[key], theirs[key])
    elif isinstance(theirs, list | tuple) or getattr(theirs, "dtype", None) == np.dtype(object):
        for mine, other in zip(ours, theirs, strict=True):
            assert_same(mine, other)
    elif theirs is None:
        assert ours is None
    else:
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("env_id", MEC_IDS)
def test_both_checkers_pass_without_warnings(env_id):
    for seed in range(20):
        env = gym.make(env_id).unwrapped
        env.action_space.seed(seed)
        with warnings.catch_warnings():
            if env_id not in SCALAR_IDS:
                warnings.filterwarnings("ignore", ".*reward returned by")
            env_checker.check_env(env, skip_render_check=seed > 0)
        if env_id in SCALAR_IDS:
            sb3_checker.check_env(env)


@pytest.mark.parametrize("env_id", MEC_IDS)
def test_seeds_repeat_and_global_generators_are_left_alone(env_id):
    before = pickle.dumps((np.random.get_state(), random.getstate()))
    env = gym.make(env_id)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(60)]

    def rewards(seed):
        env.reset(seed=seed)
        steps = [env.step(action) for action in actions]
        assert all(env.observation_space.contains(step[0]) for step in steps)
        return np.array([step[1] for step in steps]).tolist()

    assert rewards(1) == rewards(1) != rewards(None) != rewards(None)
    assert pickle.dumps((np.random.get_state(), random.getstate())) == before


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("env_id", SCALAR_IDS)
def test_the_native_batch_equals_sync_vector_env(env_id, mode):
    native = gym.make_vec(env_id, 3, autoreset_mode=mode, **short(env_id))
    plain = gym.make_vec(env_id, 3, "sync", {"autoreset_mode": mode}, **short(env_id))
    assert native.metadata["autoreset_mode"] is mode
    plain.action_space.seed(0)
    pairs = [(native.reset(seed=7), plain.reset(seed=7))]
    for step in range(18):
        if step == 2:  # Episodes then end at different steps.
            pairs.append(
                [envs.reset(options={"reset_mask": np.array([False, True, False])}) for envs in (native, plain)]
            )
        actions = plain.action_space.sample()
        pairs.append((native.step(actions), plain.step(actions)))
    # Compared only now, so that arrays overwritten by a later step would show.
    assert_same(*zip(*pairs, strict=True))


def test_the_vector_reward_batch_equals_single_environments():
    envs, env = gym.make_vec("MEC-Offload-Vector-v0", 3), gym.make("MEC-Offload-Vector-v0")
    envs.reset(seed=5)
    env.reset(seed=7)
    for action in range(12):
        assert_same([values[2] for values in envs.step([action] * 3)[:4]], env.step(action)[:4])


@pytest.mark.parametrize("limit", [{}, {"max_episode_steps": 3}])
@pytest.mark.parametrize("env_id", SCALAR_IDS)
def test_the_sb3_adapter_equals_dummy_vec_env(env_id, limit):
    settings = {**short(env_id), **limit}
    native, plain = (
        make_vec_env(env_id, 3, seed=7, **settings),
        env_util.make_vec_env(env_id, 3, 7, env_kwargs=settings),
    )
    pairs = [(native.reset(), plain.reset())]
    for _ in range(13):
        actions = np.array([plain.action_space.sample() for _ in range(3)])
        pairs.append((native.step(actions), plain.step(actions)))
    assert_same(*zip(*pairs, strict=True))
    assert_same((native.reset_infos, native.render()), (plain.reset_infos, plain.render()))


@pytest.mark.parametrize("env_id", MEC_IDS)
def test_an_action_outside_the_space_raises_and_changes_nothing(env_id):
    env, twin, envs = gym.make(env_id).unwrapped, gym.make(env_id), gym.make_vec(env_id, 2)
    for one in (env, twin, envs):
        one.reset(seed=0)
    good = env.action_space.sample()
    bad_actions = [good * np.nan, good + 100, good - 100, np.zeros((2, 3)), "0", None]
    for bad in bad_actions + ([0.5, 2**70] if good.ndim == 0 else []):
        with pytest.raises(ValueError, match="ction"):
            env.step(bad)
        with pytest.raises(ValueError, match="ction"):
            envs.step([bad, bad])
    expected = twin.step(good)
    assert_same(env.step(good), expected)
    assert_same(envs.step([good, good])[1][0], expected[1])


@pytest.mark.parametrize("env_id", MEC_IDS)
def test_stepping_without_an_episode_raises(env_id):
    env = gym.make(env_id, **short(env_id)).unwrapped
    with pytest.raises(gym.error.ResetNeeded):
        gym.make_vec(env_id, 1).step([env.action_space.sample()])
    with pytest.raises(gym.error.ResetNeeded):
        gym.make_vec(env_id, 1, render_mode="rgb_array").render()
    env.reset(seed=0)
    assert [env.step(env.action_space.sample())[3] for _ in range(4)] == [False, False, False, True]
    with pytest.raises(gym.error.ResetNeeded):
        env.step(env.action_space.sample())


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("env_id", MEC_IDS)
def test_a_copy_carries_on_by_itself(env_id, clone):
    env = gym.make(env_id)
    env.reset(seed=0)
    actions = [env.action_space.sample() for _ in range(10)]
    env.step(actions[0])
    twin = clone(env)
    assert_same(*([*map(one.step, actions), one.reset(), one.step(actions[0])] for one in (twin, env)))


def test_runs_and_evaluations_take_disjoint_blocks_of_seeds():
    starts = np.array([training_seed(seed) for seed in range(32_767)])
    assert np.diff(starts).min() >= MAX_ENVS
    assert max(training_seed(seed) for seed in (32_767, 10**6, 2**32 - 1)) < evaluation_seed(0)
    assert starts.max() + MAX_ENVS <= evaluation_seed(0) == evaluation_seed(1) - MAX_EPISODES


def test_importing_the_environments_loads_nothing_heavy():
    code = "import sys, pace_envs; print(*(name in sys.modules for name in ('torch', 'numba', 'mujoco', 'pandas')))"
    code += "; import gymnasium; gymnasium.make('MEC-Offload-MO-v0').reset(); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["False"] * 5


def test_the_merged_multi_agent_observation_loses_nothing():
    plain, merged = offload.env(num_users=3), offload.env(num_users=3, merge_context=True)
    for env in plain, merged:
        env.reset(seed=0)
        env.step(1)
    for agent in plain.agents:
        parts, seen = plain.observe(agent), merged.observe(agent)
        assert merged.observation_space(agent).contains(seen)
        joined = np.concatenate([parts["observation"], parts["context"]])
        assert_same(seen, {"observation": joined, "action_mask": parts["action_mask"]})


def test_the_zoo_launcher_names_its_extra_when_the_zoo_is_missing():
    code = "import runpy, sys; sys.modules['rl_zoo3'] = None; runpy.run_module('pace_algos.zoo', run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", code, "train"], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert 'pip install ".[zoo]"' in done.stderr


def test_the_parallel_view_has_the_same_info_keys_after_a_reset_and_a_step():
    env = aoi.parallel_env()
    _, first = env.reset(seed=0)
    later = env.step({agent: np.ones(1, dtype=np.float32) for agent in env.agents})[4]
    assert first["user_0"] == {"age": 1, "cost": 0}
    assert later["user_0"].keys() == first["user_0"].keys()


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_frameskip_is_refused_in_the_words_that_torchrl_waits_for(env_id):
    with pytest.raises(TypeError, match="unexpected keyword argument 'frameskip'"):
        gym.make(env_id, frameskip=1)


def test_a_batch_whose_settings_were_refused_has_nothing_to_close():
    SimulatorVectorEnv.__new__(SimulatorVectorEnv).close()
    envs = gym.make_vec("MEC-AoI-v0")
    assert not envs.closed
    envs.close()
    assert envs.closed
