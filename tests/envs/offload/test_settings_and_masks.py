import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common import env_util
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from pace_algos import make_vec_env
from pace_envs.offload import observation_parts, task_records

MO = "MEC-Offload-MO-v0"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"edge_freq": -2e9}, "edge_freq must be a number above 0"),
        ({"edges": [2e9, -1]}, r"edges\[1\]"),
        ({"edges": 3}, "edges must list"),
        ({"local_freq": (2e9, 1e9)}, "local_freq must be a number or a pair"),
        ({"num_edges": 11}, "11 servers, but max_edges is 10"),
        ({"edges": [1e9] * 3, "max_edges": 2}, "edges asks for 3 servers"),
        ({"num_edges": 2.5}, "num_edges must be a whole number"),
        ({"preference": 1.5}, "preference"),
        ({"preference": (0.5, 0.6)}, "sums to 1"),
        ({"preference": "latency"}, "preference"),
        ({"preference": float("nan")}, "preference"),
        ({"num_egdes": 3}, "Unknown setting 'num_egdes'. Did you mean 'num_edges'"),
        ({"discipline": "lifo"}, "discipline must be one of 'ps', 'fifo'"),
        ({"load": 0.5, "mean_task_bits": 1e6}, "not both"),
        ({"load": float("inf")}, "load"),
        ({"load": 1e300}, "load"),
        ({"num_tasks": 0}, "num_tasks"),
        ({"num_tasks": 10**9}, "num_tasks"),
        ({"burstiness": 0.5}, "burstiness"),
        ({"strict": "no"}, "strict"),
        ({"workload_columns": {"time": "t"}}, "needs a workload"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        gym.make(MO, **settings)


def test_too_large_a_batch_is_refused_before_it_is_allocated():
    with pytest.raises(ValueError, match="above the limit of 8 GiB"):
        gym.make_vec(MO, 4096, num_tasks=1_000_000)


@pytest.mark.parametrize("env_id", ["MEC-Offload-Vector-v0", "MEC-Offload-Constrained-v0"])
def test_ids_without_a_preference_refuse_one(env_id):
    with pytest.raises(ValueError, match="takes no preference"):
        gym.make(env_id, preference=0.5)


def test_ranges_include_both_ends_and_default_within_max_edges():
    seen, _ = gym.make_vec(MO, 300).reset(seed=0)
    assert set(observation_parts(seen).num_edges) == set(range(1, 9))
    seen, _ = gym.make_vec(MO, 100, max_edges=3).reset(seed=0)
    assert set(observation_parts(seen).num_edges) == {1, 2, 3}


def test_a_masked_action_runs_on_the_device_and_is_flagged():
    outcomes = []
    for action in (0, 7):
        env = gym.make(MO, num_edges=2)
        seen, _ = env.reset(seed=0)
        outcomes.append(env.step(action))
    assert seen["action_mask"].tolist() == env.unwrapped.action_masks().tolist() == [1] * 4 + [0] * 8
    assert outcomes[0][1] == outcomes[1][1]
    assert [info["invalid_action"] for *_, info in outcomes] == [False, True]
    assert task_records(env).target.tolist() == [0]


def test_strict_mode_raises_and_places_nothing():
    envs = gym.make_vec(MO, 2, num_edges=2, strict=True)
    envs.reset(seed=0)
    with pytest.raises(ValueError, match="Action 4 is masked: environment 1"):
        envs.step([0, 4])
    assert len(task_records(envs, 0).arrival) == 0


@pytest.mark.parametrize("kind", [None, DummyVecEnv, SubprocVecEnv])
def test_a_pinned_preference_outlasts_resets(kind):
    settings = {"num_tasks": 3, "preference": 0.25}
    if kind is None:
        venv = make_vec_env(MO, 2, env_kwargs=settings)
    else:
        start = {"start_method": "fork"} if kind is SubprocVecEnv else {}
        venv = env_util.make_vec_env(f"pace_envs:{MO}", 2, env_kwargs=settings, vec_env_cls=kind, vec_env_kwargs=start)
    venv.reset()
    venv.env_method("set_preference", (0.75, 0.25), indices=[1])
    for _ in range(15):
        assert observation_parts(venv.step(np.zeros(2, dtype=int))[0]).preference.tolist() == [0.25, 0.75]
    venv.env_method("set_preference", None)
    assert not {0.25, 0.75} & set(observation_parts(venv.reset()).preference)
    venv.close()


def test_a_preference_in_the_reset_options_is_pinned_too():
    env = gym.make(MO)
    env.reset(seed=0, options={"preference": 0.5})
    assert observation_parts(env.reset()[0]).preference == 0.5


def test_a_frame_shows_the_queues():
    env = gym.make(MO, num_edges=2, render_mode="rgb_array")
    env.reset(seed=0)
    edge_pixels = [np.all(env.render() == (0, 158, 115), axis=-1).sum()]
    for _ in range(30):
        env.step(2)
    edge_pixels.append(np.all(env.render() == (0, 158, 115), axis=-1).sum())
    assert edge_pixels[1] > 10 * edge_pixels[0]
