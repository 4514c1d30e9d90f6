"""Discrete-SAC on other people's environments: CartPole, and Taxi, whose mask is in its info."""

import gymnasium as gym
from stable_baselines3.common import env_util
from stable_baselines3.common.callbacks import EvalCallback, StopTrainingOnRewardThreshold
from stable_baselines3.common.evaluation import evaluate_policy

from pace_algos import DiscreteSAC
from pace_envs import MaskInObservation


def solve(env_id, policy, wrapper, good_enough, **settings):
    def make(n_envs, seed):
        return env_util.make_vec_env(env_id, n_envs, seed, wrapper_class=wrapper)

    stop = EvalCallback(
        make(20, 1000), StopTrainingOnRewardThreshold(good_enough), n_eval_episodes=20, eval_freq=250, verbose=0
    )
    model = DiscreteSAC(policy, make(16, 0), seed=0, **settings).learn(200_000, stop)
    mean, _ = evaluate_policy(model, make(50, 2000), n_eval_episodes=50)
    print(f"{env_id}: mean return {mean:.1f} after {model.num_timesteps:,} steps")
    return mean


assert solve("CartPole-v1", "MlpPolicy", None, good_enough=300) > 200

# The defaults learn Taxi too. Its states are few and its moves certain, so bolder updates get there much sooner.
bold = {"learning_rate": 0.01, "tau": 1.0, "gamma": 0.95, "n_steps": 1, "transitions_per_update": 64}
taxi = max(env_id for env_id in gym.registry if env_id.startswith("Taxi-"))
assert solve(taxi, "MultiInputPolicy", MaskInObservation, good_enough=5, policy_kwargs={"net_arch": [64]}, **bold) > -50
