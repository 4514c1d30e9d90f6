import gymnasium as gym
import pytest

from pace_algos import load_pretrained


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
