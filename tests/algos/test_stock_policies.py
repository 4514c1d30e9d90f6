import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.vec_env import VecNormalize

from pace_algos import Greedy, evaluate, export_onnx, load_policy, make_vec_env, save_policy
from pace_algos.policies import DQNOffloadPolicy, MaskablePPOOffloadPolicy, PPOOffloadPolicy

MO = "MEC-Offload-MO-v0"
ON_POLICY = {"n_steps": 32, "batch_size": 256, "n_epochs": 2}


@pytest.mark.parametrize(
    ("learner", "policy", "options"),
    [
        (PPO, PPOOffloadPolicy, ON_POLICY),
        (MaskablePPO, MaskablePPOOffloadPolicy, ON_POLICY),
        (DQN, DQNOffloadPolicy, {"buffer_size": 2048, "batch_size": 256, "train_freq": 1}),
    ],
)
def test_it_starts_as_greedy_and_acts_the_same_when_stored_exported_or_given_more_servers(
    learner, policy, options, tmp_path
):
    def actions(actor, seen):
        return actor.predict(seen, deterministic=True)[0].tolist()

    model = learner(policy, make_vec_env(MO, 16), 0.01, seed=0, device="cpu", policy_kwargs={"width": 8}, **options)
    envs, wide = (gym.make_vec(MO, 200, num_edges=4, max_edges=most) for most in (10, 30))
    (seen, _), (seen_wide, _) = envs.reset(seed=0), wide.reset(seed=0)
    for _ in range(20):
        greedy = actions(Greedy(envs), seen)
        assert actions(model, seen) == greedy
        seen, seen_wide = envs.step(np.array(greedy))[0], wide.step(np.array(greedy))[0]

    model.learn(2048).save(tmp_path / "model")
    save_policy(model, tmp_path)
    export_onnx(tmp_path, tmp_path / "policy.onnx")
    expected = actions(model, seen)
    assert expected != actions(Greedy(envs), seen)
    assert actions(learner.load(tmp_path / "model"), seen) == actions(load_policy(tmp_path), seen) == expected
    assert actions(load_policy(tmp_path, wide), seen_wide) == expected
    assert onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, seen)[0].tolist() == expected
    assert evaluate(model, MO, episodes=2).invalid_actions == 0


@pytest.mark.parametrize(("learner", "policy"), [(PPO, PPOOffloadPolicy), (DQN, DQNOffloadPolicy)])
@pytest.mark.parametrize("key", ["observation", "context"])
def test_normalised_observations_are_refused(learner, policy, key):
    options = {"buffer_size": 1000} if learner is DQN else {}
    with pytest.raises(ValueError, match="own units"):
        learner(policy, VecNormalize(make_vec_env(MO, 8), norm_obs_keys=[key]), **options).learn(500)


@pytest.mark.parametrize(("learner", "policy"), [(PPO, PPOOffloadPolicy), (DQN, DQNOffloadPolicy)])
def test_a_network_that_it_would_not_build_is_refused(learner, policy, tmp_path):
    options = {"buffer_size": 100} if learner is DQN else {}
    with pytest.raises(ValueError, match="takes no net_arch"):
        learner(policy, MO, policy_kwargs={"net_arch": [256]}, **options)
    learner(policy, MO, policy_kwargs={"width": 5}, **options).policy.save(tmp_path / "policy")
    assert policy.load(tmp_path / "policy", "cpu").width == 5
