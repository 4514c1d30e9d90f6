"""Every learner against the linear program of a small constrained MDP. Policies are evaluated exactly."""

import pytest
import torch
from algos.constrained.toy_envs import FrozenLake, best_return, exact_return_and_cost, machines
from stable_baselines3.common.vec_env import VecNormalize

from pace_algos.constrained import CUP, EPO, FOCOPS, PCPO, PPOLagrangian, TRPOLagrangian

# Small rollouts and networks, for speed. The machine forgets its state within a few steps, which suits a low λ.
SMALL = {"n_steps": 16, "gae_lambda": 0.5, "n_critic_updates": 1, "learning_rate": 0.02}
SMALL["policy_kwargs"] = {"net_arch": [16]}


def probabilities(model):
    policy, states = model.policy, torch.arange(model.observation_space.n)
    return policy.distribution(policy.features(states), None).log_probs.exp().detach().numpy()


def shares_of_optimum_and_limit(model, horizon):
    episode_return, cost = exact_return_and_cost(probabilities(model), horizon)
    return episode_return / best_return(horizon, model.cost_limit), cost / model.cost_limit


def test_the_linear_program_by_hand():
    # In one step with no cost allowed, only resting is possible; with any cost, rushing is best everywhere.
    assert best_return(1, 0) == pytest.approx(0.1 / 3)
    assert best_return(1, 1) == pytest.approx(2.6 / 3)


@pytest.mark.parametrize(
    ("horizon", "limit", "penalty", "normalize_reward"),
    [
        (20, 5, "exponential", False),
        (60, 24, "exponential", True),
        (60, 24, "exponential", False),
        (20, 5, "log", True),
    ],
)
def test_pcpo_settles_just_inside_the_limit(horizon, limit, penalty, normalize_reward):
    env = VecNormalize(machines(horizon, 64), norm_obs=False, norm_reward=normalize_reward)
    model = PCPO("MlpPolicy", env, limit, penalty=penalty, target_kl=0.01, seed=0, **SMALL).learn(200_000)
    share_of_optimum, share_of_limit = shares_of_optimum_and_limit(model, horizon)
    assert share_of_optimum > 0.93
    assert 0.85 < share_of_limit <= 1


def test_pcpo_needs_no_settings_for_that():
    model = PCPO("MlpPolicy", machines(20, 64), 5, seed=0).learn(300_000)
    share_of_optimum, share_of_limit = shares_of_optimum_and_limit(model, 20)
    assert share_of_optimum > 0.93
    assert share_of_limit <= 1


@pytest.mark.parametrize("learner", [EPO, TRPOLagrangian, PPOLagrangian, FOCOPS, CUP])
def test_each_baseline_ends_near_the_optimum_within_the_limit(learner):
    settings = {**SMALL, "n_steps": 64, "batch_size": 2048, "decay_fraction": 1, "ent_coef": 0.2}
    settings |= {"target_kl": 0.003} if learner is TRPOLagrangian else {"actor_learning_rate": 2e-3}
    if learner is FOCOPS:
        settings["temperature"] = 0.75  # It divides the advantages, but not the entropy bonus.
    if learner is not EPO:
        # A multiplier circles what it aims at, by about 5% here, so that must lie inside the limit.
        settings |= {"margin": 0.08, "multiplier_learning_rate": 0.2 if learner is CUP else 2}
    model = learner("MlpPolicy", machines(20, 64), 5, seed=0, **settings).learn(300_000)
    share_of_optimum, share_of_limit = shares_of_optimum_and_limit(model, 20)
    assert share_of_optimum > 0.9
    assert share_of_limit <= 1


@pytest.mark.parametrize("learner", [PCPO, PPOLagrangian, FOCOPS])
def test_the_defaults_end_near_a_tight_limit_on_frozen_lake(learner):
    lake = FrozenLake(128)
    model = learner("MlpPolicy", lake.vec_env(), 0.1, seed=0).learn(300_000)
    goal, hole = lake.chances_of_goal_and_hole(probabilities(model))
    assert goal > 0.25
    assert hole < 0.15


@pytest.mark.parametrize(("learner", "chunk"), [(PCPO, 1), (TRPOLagrangian, 3000)])
def test_a_loop_of_short_calls_ends_near_the_optimum_and_the_limit(learner, chunk):
    model = learner("MlpPolicy", machines(20, 64), 5, seed=0, **SMALL)
    while model.num_timesteps < 100_000:
        model.learn(chunk, reset_num_timesteps=False)
    share_of_optimum, share_of_limit = shares_of_optimum_and_limit(model, 20)
    assert share_of_optimum > 0.8
    assert share_of_limit < 1.15
