"""What all learners do alike on other people's environments, and across calls of `learn`."""

import contextlib

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

from pace_algos import PCPO, DiscreteSAC
from pace_algos.common.learner import abandon_episodes
from pace_algos.common.masking import masked_log_softmax

each_learner = pytest.mark.parametrize("learner", [DiscreteSAC, PCPO])


def small(learner, env, policy="MultiInputPolicy", **options):
    sizes = {"cost_limit": 99, "rollout_size": 32}
    if learner is DiscreteSAC:
        sizes = {"learning_starts": 16, "buffer_size": 2000, "batch_size": 32}
    return learner(policy, env, **{"seed": 0, **sizes, **options})


class Turnstile(gym.Env):
    """Counts five steps that cost 1, each with one legal action. It has one observation and one info for all time."""

    observation_space = spaces.Dict(count=spaces.Box(0, 5, (1,)), action_mask=spaces.MultiBinary(3))
    action_space = spaces.Discrete(3)

    def __init__(self):
        self.observation = {"count": np.zeros(1, dtype=np.float32), "action_mask": np.zeros(3, dtype=np.int8)}
        self.info, self.draws, self.observation_layout = {}, [], {"name": "turnstile", "version": 1}

    def _show(self, count):
        self.observation["count"][:], self.observation["action_mask"][:] = count, np.arange(3) == count % 3
        self.info["cost"] = float(count > 0)
        return self.observation

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.draws.append(self.np_random.random())
        return self._show(0), self.info

    def step(self, action):
        assert self.observation["action_mask"][action]
        count = self.observation["count"].item() + 1
        return self._show(count), 1.0, False, count == 5, self.info


class OneBuffer(DummyVecEnv):
    def _obs_from_buf(self):
        return self.buf_obs


def counts_before_and_after(model):
    if isinstance(model, DiscreteSAC):
        buffer = model.replay_buffer
        return [
            each["count"][: buffer.size()].ravel().tolist() for each in (buffer.observations, buffer.next_observations)
        ]
    rollout = model.rollout_buffer
    counts = rollout.values_and_next(rollout.all_observations("cpu")["count"].numpy(), np.zeros(1))
    return [each.ravel().tolist() for each in counts]


@each_learner
@pytest.mark.parametrize("make", [Turnstile, lambda: OneBuffer([lambda: Monitor(Turnstile())])])
def test_reused_arrays_and_infos_are_read_rightly(learner, make):
    model = small(learner, make()).learn(32)
    assert counts_before_and_after(model) == [[step % 5 for step in range(32)], [step % 5 + 1 for step in range(32)]]
    assert [episode["r"] for episode in model.ep_info_buffer] == [5] * 6
    if learner is PCPO:
        assert list(model.episodes.recent_costs) == [5] * 6


def interrupt():
    raise KeyboardInterrupt


@each_learner
@pytest.mark.parametrize("stop", [lambda: False, interrupt])
def test_training_goes_on_rightly_after_a_stop(learner, stop):
    model = small(learner, Turnstile())
    for _ in range(6):
        with contextlib.suppress(KeyboardInterrupt):
            model.learn(99, lambda *_: model.num_timesteps % 7 > 0 or stop(), reset_num_timesteps=False)
    before, after = counts_before_and_after(model.learn(32, reset_num_timesteps=False))
    assert set(np.subtract(after, before)) == {1}
    if learner is DiscreteSAC and stop is not interrupt:
        assert len(before) == model.num_timesteps


@each_learner
@pytest.mark.parametrize("seed", [0, None])
@pytest.mark.parametrize("reset", [False, True])
def test_further_training_meets_new_episodes(learner, seed, reset, tmp_path):
    envs = [make_vec_env(Turnstile, 2, seed=0) for _ in range(4)]
    model = small(learner, envs[0], seed=seed).learn(64)
    for env in envs[1:3]:
        model.save(tmp_path / "model")
        model = learner.load(tmp_path / "model", env).learn(64, reset_num_timesteps=reset)
    model.set_env(envs[3])
    abandon_episodes(model.learn(64, reset_num_timesteps=reset).learn(64, reset_num_timesteps=reset))
    model.learn(64, reset_num_timesteps=reset)
    draws = [draw for env in envs for each in env.get_attr("draws") for draw in each]
    assert len(set(draws)) == len(draws) > 60


@each_learner
def test_divergence_is_an_error(learner):
    with pytest.raises(ValueError, match=r"diverged.*learning_rate"):
        small(learner, Turnstile(), learning_rate=1e30).learn(128)


@each_learner
def test_the_policy_names_the_layout_that_it_learned_on(learner, tmp_path):
    small(learner, Turnstile()).save(tmp_path / "model")
    other = Turnstile()
    other.observation_layout = {"name": "turnstile", "version": 2}
    loaded = [learner.load(tmp_path / "model", env) for env in (None, other)]
    assert [model.policy.observation_layout["version"] for model in loaded] == [1, 1]
    assert loaded[1].learn(32).policy.observation_layout["version"] == 2


@each_learner
def test_the_cpu_is_the_default_even_beside_a_gpu(learner, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    model = small(learner, Turnstile())
    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    loaded = learner.load(tmp_path / "model"), model.policy.load(tmp_path / "policy")
    assert [each.device.type for each in (model, *loaded)] == ["cpu"] * 3


def test_each_long_call_runs_through_a_schedule_and_short_calls_hold_its_middle():
    model = small(DiscreteSAC, Turnstile(), learning_rate=lambda remaining: 1e-3 * remaining, transitions_per_update=2)

    def rate_at(steps, total):
        goal = model.num_timesteps + steps
        model.learn(total, lambda *_: model.num_timesteps <= goal, reset_num_timesteps=False)
        return model.policy.optimizer.param_groups[0]["lr"]

    assert [rate_at(100, 100), rate_at(20, 200), rate_at(10, 10)] == pytest.approx([0, 0.9e-3, 0.5e-3])


class Colours(gym.Env):
    """Name the bright channel of a channel-last picture."""

    action_space = spaces.Discrete(3)
    observation_space = spaces.Box(0, 255, (5, 6, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.colour = self.np_random.integers(3)
        picture = self.np_random.integers(60, size=(5, 6, 3), dtype=np.uint8)
        picture[..., self.colour] += 190
        return picture, {}

    def step(self, action):
        reward = float(action == self.colour)
        return self.reset()[0], reward, False, True, {"cost": 0.0}


@each_learner
@pytest.mark.parametrize("in_dict", [False, True])
def test_channel_last_images_are_learned_from(learner, in_dict):
    env = Colours()
    if in_dict:
        env = gym.wrappers.TransformObservation(env, lambda x: {"eye": x}, spaces.Dict(eye=env.observation_space))
    model = small(learner, env, "MultiInputPolicy" if in_dict else "MlpPolicy", gamma=0.0).learn(800)
    assert [env.step(model.predict(env.reset()[0], deterministic=True)[0])[1] for _ in range(20)] == [1] * 20


def test_a_masked_action_never_beats_a_legal_one_however_poor():
    logits, legal = torch.tensor([[9.0, -3e12, -2e12], [9.0, -torch.inf, 9.0]]), torch.tensor([[0, 1, 1], [0, 1, 0]])
    assert masked_log_softmax(logits, legal.bool()).exp().tolist() == [[0, 0, 1], [0, 1, 0]]


@each_learner
def test_a_mask_that_allows_nothing_is_refused(learner):
    with pytest.raises(ValueError, match="allows no action"):
        small(learner, Turnstile()).predict(Turnstile().observation)
