import gymnasium as gym
import numpy as np
import pandas as pd
import torch
from stable_baselines3.common.callbacks import CheckpointCallback, StopTrainingOnMaxEpisodes
from stable_baselines3.common.env_util import make_vec_env as make_dummy_vec_env

from pace_algos import PolicySearch, evaluate, load_policy, load_pretrained, make_vec_env, save_policy, train

MO = "MEC-Offload-MO-v0"
SITE = {"num_edges": 3, "max_edges": 3, "num_tasks": 50, "preference": 0.6}


def test_it_beats_greedy_within_seconds():
    model = PolicySearch("OffloadPolicy", make_vec_env(MO, 128, strict=True, **SITE), seed=0).learn(800_000)
    assert evaluate(model, MO, episodes=200, env_kwargs=SITE).cost_ratio.mean < 0.97


class OnlyTheCloudPays(gym.Wrapper):
    def step(self, action):
        seen, _, *rest = super().step(action)
        return seen, float(action == 1), *rest


def test_it_follows_the_reward_of_a_users_wrapper():
    def env():
        return OnlyTheCloudPays(gym.make(MO, **{**SITE, "num_tasks": 10}))

    model = PolicySearch("OffloadPolicy", make_dummy_vec_env(env, 16), 0.05, noise=0.05, seed=0)
    before = evaluate(model, env, episodes=30).mean_return.mean
    assert evaluate(model.learn(10_000), env, episodes=30).mean_return.mean > before + 2


def test_one_seed_gives_one_policy_which_is_saved_and_stopped_as_in_sb3(tmp_path):
    first, again = (PolicySearch("OffloadPolicy", make_vec_env(MO, 8, **SITE), seed=0) for _ in range(2))
    first.learn(2400)
    again.learn(2400, CheckpointCallback(200, str(tmp_path))).save(tmp_path / "model")
    save_policy(again, tmp_path)
    for other in (again.policy, PolicySearch.load(tmp_path / "model").policy, load_policy(tmp_path)):
        assert all(map(torch.equal, first.policy.state_dict().values(), other.state_dict().values()))
    assert PolicySearch.load(tmp_path / "rl_model_1600_steps").num_timesteps == 1600
    assert first.learn(10**9, StopTrainingOnMaxEpisodes(3)).num_timesteps == 3 * 8 * 50


def test_on_a_workload_it_starts_from_the_shipped_policy_and_plays_long_pieces(tmp_path):
    log = pd.DataFrame({"time": np.arange(1500.0), "size": 1e6})
    run = train(
        MO,
        algorithm="policy-search",
        steps=1,
        n_envs=4,
        out=tmp_path,
        env_kwargs={"workload": log},
        hyperparameters={"learning_rate": 1e-9},
    )
    assert run.progress()["steps"].max() == 2 * 4 * 1000
    torch.testing.assert_close(run.policy().actor.weights, load_pretrained(MO).actor.weights)


def test_further_training_meets_new_episodes(tmp_path):
    def preferences(model):
        met = set()
        model.learn(
            1,
            lambda names, _: (
                met.update(names["infos"][0].get("terminal_observation", {}).get("context", [])[:1]) or True
            ),
        )
        return met

    model = PolicySearch("OffloadPolicy", make_vec_env(MO, 4, num_tasks=5), seed=0)
    first, second = preferences(model), preferences(model)
    model.save(tmp_path / "model")
    third = preferences(PolicySearch.load(tmp_path / "model", make_vec_env(MO, 4, num_tasks=5)))
    assert len(first | second | third) == 3


def test_of_a_long_episode_it_keeps_a_bounded_and_even_sample(monkeypatch):
    log = pd.DataFrame({"time": np.arange(6000.0), "size": 1e3 * np.arange(1, 6001)})
    model, met = PolicySearch("OffloadPolicy", make_vec_env(MO, workload=log, num_tasks=None), seed=0), []
    monkeypatch.setattr(model.policy.actor, "meet", met.append)
    model.learn(1)
    sizes = np.expm1(met[0]["observation"][:, 0].astype(float))
    np.testing.assert_allclose(sizes / sizes[0], np.tile(np.arange(1, 6001, 40), 2), rtol=1e-3)
