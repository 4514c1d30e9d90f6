import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.callbacks import EvalCallback, StopTrainingOnRewardThreshold
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pace_algos import DiscreteSAC, load_policy, load_pretrained, make_vec_env, save_policy
from pace_envs import MaskInObservation

MO = "MEC-Offload-MO-v0"


class Bandit(gym.Env):
    """Two of sixteen arms are legal. The masked ones pay best, and pulling one is an error."""

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, offer="info", start=0):
        self.action_space = spaces.Discrete(16, start=start)
        self.mask = np.isin(np.arange(16), (3, 11))
        self.offer = offer
        if offer == "method":
            self.action_masks = lambda: self.mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, dtype=np.float32), {"action_mask": self.mask} if self.offer == "info" else {}

    def step(self, action):
        arm = action - self.action_space.start
        assert self.mask[arm] or self.offer == "step"
        info = {} if self.offer == "method" else {"action_mask": self.mask}
        return np.ones(1, dtype=np.float32), {3: 0.0, 11: 1.0}.get(arm, 5.0), True, False, info


class Endless(gym.Env):
    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.ones(1, dtype=np.float32), {}

    def step(self, action):
        return np.ones(1, dtype=np.float32), 1.0, False, False, {}


@pytest.mark.parametrize(("offer", "start"), [("info", 0), ("method", -4)])
def test_it_finds_the_best_legal_arm_with_a_bounded_temperature(offer, start):
    env = MaskInObservation(Bandit(offer, start))
    options = {"learning_starts": 50, "transitions_per_update": 1, "batch_size": 32, "target_entropy_share": 0.3}
    model = DiscreteSAC("MultiInputPolicy", env, seed=0, **options).learn(700)
    seen, _ = env.reset()
    assert model.predict(seen, deterministic=True)[0] == 11 + start
    # An entropy of 0.3 log 2 takes a temperature of 0.35 here.
    assert 0.2 < model.policy.log_temperature.exp() < 0.5
    actions, _ = model.predict({key: np.stack([value] * 2000) for key, value in seen.items()})
    assert set(actions) == {3 + start, 11 + start}


@pytest.mark.parametrize("offer", ["info", "method", "step"])
def test_a_mask_outside_the_observation_is_never_silently_ignored(offer):
    with pytest.raises(ValueError, match="MaskInObservation"):
        DiscreteSAC("MlpPolicy", Bandit(offer)).learn(10)


def test_masks_can_be_ignored_on_request():
    model = DiscreteSAC("MlpPolicy", Bandit("step"), use_masks=False, seed=0).learn(200)
    assert len(np.unique(model.replay_buffer.actions[:200])) == 16


def test_normalising_what_the_policy_must_read_exactly_is_refused():
    with pytest.raises(ValueError, match="VecNormalize"):
        DiscreteSAC("OffloadPolicy", VecNormalize(make_vec_env(MO), norm_obs_keys=["observation"]))
    normalised = VecNormalize(make_vec_env(MO, 2, strict=True), norm_obs_keys=["observation"])
    assert DiscreteSAC("MultiInputPolicy", normalised, learning_starts=50, buffer_size=500).learn(150)._n_updates == 6


def test_values_bootstrap_through_timeouts():
    env = gym.wrappers.TimeLimit(Endless(), 3)
    options = {"gamma": 0.8, "ent_coef": 1e-4, "batch_size": 32, "learning_rate": 5e-3, "transitions_per_update": 1}
    model = DiscreteSAC("MlpPolicy", env, learning_starts=30, seed=0, **options).learn(400)
    assert model.policy.scores(torch.ones(1, 1)).q_values.ravel().tolist() == pytest.approx([5] * 4, abs=0.1)


@pytest.mark.parametrize("n_envs", [1, 16])
def test_the_update_ratio_does_not_depend_on_the_number_of_environments(n_envs):
    model = DiscreteSAC("MlpPolicy", DummyVecEnv([Endless] * n_envs), learning_starts=64, transitions_per_update=6)
    assert model.learn(160)._n_updates == (160 - 64) // 6


def test_it_learns_cartpole_and_stops_through_stock_callbacks():
    stop = StopTrainingOnRewardThreshold(195)
    callback = EvalCallback(make_vec_env("CartPole-v1", 5, seed=9), stop, eval_freq=250, verbose=0)
    DiscreteSAC("MlpPolicy", make_vec_env("CartPole-v1", 8), seed=0).learn(30_000, callback)
    assert callback.best_mean_reward >= 195


@pytest.mark.parametrize("deterministic", [True, False])
def test_stock_evaluation_sees_no_illegal_action(deterministic):
    venv = make_vec_env(MO, 100, seed=0, strict=True)
    options = {"learning_starts": 200, "batch_size": 32, "transitions_per_update": 100, "buffer_size": 1000}
    for name in ("OffloadPolicy", "MultiInputPolicy"):
        callback = EvalCallback(venv, n_eval_episodes=100, eval_freq=4, deterministic=deterministic, verbose=0)
        DiscreteSAC(name, make_vec_env(MO, 100, strict=True), seed=0, **options).learn(400, callback)
        assert np.isfinite(callback.best_mean_reward)
    _, lengths = evaluate_policy(load_pretrained(venv), venv, 100, deterministic, return_episode_rewards=True)
    assert sum(lengths) == 10_000


def small_model(policy="OffloadPolicy", **options):
    small = {"learning_starts": 64, "batch_size": 32, "transitions_per_update": 32, "buffer_size": 2000}
    return DiscreteSAC(policy, make_vec_env(MO, 8, num_tasks=10), **small, **options)


def same_weights(first, second):
    return all(
        torch.equal(a, b) for a, b in zip(first.state_dict().values(), second.state_dict().values(), strict=True)
    )


def test_one_seed_gives_one_result_and_other_seeds_share_no_episodes():
    first, again, other = (small_model(seed=seed, shared_episodes=2).learn(300) for seed in (0, 0, 1))
    assert same_weights(first.policy, again.policy)
    starts = [set(model.replay_buffer.observations["context"][0, :, 0]) for model in (first, other)]
    assert len(starts[0] | starts[1]) == 8


@pytest.mark.parametrize("policy", ["OffloadPolicy", "MultiInputPolicy"])
def test_save_load_and_resume(tmp_path, policy):
    model = small_model(policy, seed=0, n_steps=4).learn(320)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    save_policy(model, tmp_path)
    loaded = DiscreteSAC.load(tmp_path / "model", make_vec_env(MO, 8, num_tasks=10))
    assert same_weights(model.policy, loaded.policy)
    assert same_weights(model.policy, load_policy(tmp_path, MO))
    assert loaded.policy.optimizer.state_dict()["state"][0]["step"] == model._n_updates == 8

    # Without its buffer it refills one before it learns again; with it, it carries straight on.
    assert loaded.learn(48, reset_num_timesteps=False)._n_updates == 8
    assert loaded.learn(200, reset_num_timesteps=False)._n_updates > 8
    resumed = DiscreteSAC.load(tmp_path / "model", make_vec_env(MO, 8, num_tasks=10))
    resumed.load_replay_buffer(tmp_path / "buffer")
    assert (resumed.learn(64, reset_num_timesteps=False)._n_updates, resumed.num_timesteps) == (10, 384)


def test_it_writes_tensorboard_logs(tmp_path):
    small_model(tensorboard_log=str(tmp_path)).learn(400)
    tags = EventAccumulator(str(tmp_path / "DiscreteSAC_1")).Reload().Tags()["scalars"]
    assert {"rollout/ep_rew_mean", "train/critic_loss", "train/actor_loss", "train/ent_coef"} <= set(tags)


@pytest.mark.parametrize(
    ("policy", "env", "options", "message"),
    [
        ("MlpPolicy", "Pendulum-v1", {}, "Discrete action space"),
        ("OffloadPolicy", "CartPole-v1", {}, "MEC-Offload-MO-v0"),
        ("OfloadPolicy", MO, {}, "Did you mean 'OffloadPolicy'"),
        ("MlpPolicy", "CartPole-v1", {"ent_coef": "automatic"}, "ent_coef"),
        ("MlpPolicy", "CartPole-v1", {"n_steps": 0}, "n_steps"),
    ],
)
def test_bad_arguments_are_named(policy, env, options, message):
    with pytest.raises(ValueError, match=message):
        DiscreteSAC(policy, env, **options)
