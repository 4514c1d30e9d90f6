"""Recorded results. A released id keeps them, so a change here is a fault unless it fixes one."""

import gymnasium as gym
import numpy as np
import pytest

from pace_algos import load_pretrained


def totals(env_id, **settings):
    """Sums over an episode, weighted by step and by position so that nothing can move unnoticed."""
    env = gym.make(env_id, **settings)
    env.reset(seed=2024)
    sums = np.zeros(4)
    for step in range(100):
        seen, reward, _, _, info = env.step(step * 5 % 8)
        flat = gym.spaces.flatten(env.observation_space, seen)
        values = flat @ np.linspace(1, 2, len(flat)), np.sum(reward), info["added_latency"], info["energy"]
        sums += (1 + step / 100) * np.array(values)
    return sums.tolist()


@pytest.mark.parametrize(
    ("env_id", "settings", "expected"),
    [
        ("MEC-Offload-MO-v0", {}, [15739.89, -554.4955, 6047.552, 7.165937]),
        ("MEC-Offload-Vector-v0", {}, [16960.24, -760.2735, 6047.552, 7.165937]),
        ("MEC-Offload-Constrained-v0", {}, [12381.14, -469.6349, 3851.27, 5.69933]),
        ("MEC-Offload-MO-v0", {"discipline": "fifo", "burstiness": 2}, [16583.44, -587.9519, 6421.534, 7.165937]),
    ],
)
def test_golden_trajectory(env_id, settings, expected):
    assert totals(env_id, **settings) == pytest.approx(expected, rel=1e-5)


def shipped_actions(env_id):
    env = gym.make(env_id, num_edges=6)
    policy, (seen, _), actions = load_pretrained(env), env.reset(seed=2024), ""
    for _ in range(40):
        action, _ = policy.predict(seen, deterministic=True)
        seen, *_ = env.step(action)
        actions += str(action)
    return actions


@pytest.mark.parametrize(
    ("env_id", "expected"),
    [
        ("MEC-Offload-MO-v0", "1735761242115110030641177512411736461100"),
        ("MEC-Offload-Constrained-v0", "4226350704770670012653573473107562201132"),
    ],
)
def test_shipped_policies_repeat_their_recorded_actions(env_id, expected):
    assert shipped_actions(env_id) == expected
