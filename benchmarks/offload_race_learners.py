"""The entrants of offload_race.py. Each trains until its `clock` raises or its schedule ends."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.policies import MaskableMultiInputActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecNormalize
from tianshou import algorithm
from tianshou.algorithm.modelfree.discrete_sac import DiscreteSACPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.utils.torch_utils import policy_within_training_step
from torch import nn

from pace_algos import DiscreteSAC, make_vec_env
from pace_algos.common.masking import ILLEGAL_LOGIT
from pace_algos.common.target_network import CostHead, TargetEncoder, targets_of, zeroed
from pace_algos.families.offload import SAC
from pace_algos.families.offload.episodes import MO_ID
from pace_algos.seeds import training_seed
from pace_algos.tianshou_env import TianshouBatch
from pace_envs.masks import MASK_KEY
from pace_envs.offload.observation import CONTEXT_FEATURES

Clock = Callable[[Any, int], None]
WIDTH = 48

# Both rivals build a distribution at every step, and are quicker without its checks.
torch.distributions.Distribution.set_default_validate_args(False)


class Network(nn.Module):
    """The encoder and heads of DiscreteSAC's OffloadPolicy: a learned cost for each target, and one for the state."""

    def __init__(self, observation_space: spaces.Space):
        super().__init__()
        self.encoder = TargetEncoder(observation_space, WIDTH)
        self.target_head = CostHead(WIDTH, 1, greedy_start=False)
        self.state_head = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), zeroed(nn.Linear(WIDTH, 1)))

    def forward(self, observations: dict[str, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        targets = targets_of(observations)
        features, summary = self.encoder(targets)
        return targets.unpack(self.target_head(targets, features)[0]), self.state_head(summary.flatten(1))

    @torch.no_grad()
    def predict(self, observations: dict[str, np.ndarray]) -> np.ndarray:
        tensors = {key: torch.as_tensor(values) for key, values in observations.items()}
        return self(tensors)[0].masked_fill(tensors[MASK_KEY] == 0, math.inf).argmin(dim=1).numpy()


def discrete_sac(clock: Clock, seed: int, n_envs: int = SAC.n_envs, **options: Any) -> None:
    venv = make_vec_env(MO_ID, n_envs)
    model = DiscreteSAC(
        "OffloadPolicy", venv, policy_kwargs={"greedy_start": False, "histogram": True}, seed=seed, **options
    )
    model.learn(SAC.steps, lambda *_: clock(model, model.num_timesteps) or True)


class _Outputs(BaseFeaturesExtractor):
    """The whole network as an SB3 extractor, whose features are the logits and then the value."""

    def __init__(self, observation_space: spaces.Dict, temperature: float):
        super().__init__(observation_space, spaces.flatdim(observation_space[MASK_KEY]) + 1)
        self.network, self.temperature = Network(observation_space), temperature

    def forward(self, observations: dict[str, torch.Tensor]) -> torch.Tensor:
        costs, value = self.network(observations)
        return torch.cat([costs / -self.temperature, value], dim=1)


class _Columns(nn.Module):
    def __init__(self, columns: slice):
        super().__init__()
        self.columns = columns

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features[:, self.columns]


class _PPOPolicy(MaskableMultiInputActorCriticPolicy):
    def _build(self, lr_schedule: Any) -> None:
        self._build_mlp_extractor()
        self.action_net, self.value_net = _Columns(slice(-1)), _Columns(slice(-1, None))
        self.optimizer = torch.optim.Adam(self.parameters(), lr_schedule(1), eps=1e-5, fused=True)


def maskable_ppo(
    clock: Clock, seed: int, n_envs: int = 256, temperature: float = 0.1, learning_rate: float = 3e-3, **options: Any
) -> None:
    options = {"n_steps": 32, "batch_size": 1024, "n_epochs": 3, "gamma": 0.9, "gae_lambda": 0.7, **options}
    venv = VecNormalize(make_vec_env(MO_ID, n_envs), norm_obs=False, gamma=options["gamma"])
    extractor = {"features_extractor_class": _Outputs, "features_extractor_kwargs": {"temperature": temperature}}
    model = MaskablePPO(
        _PPOPolicy, venv, learning_rate, policy_kwargs={"net_arch": [], **extractor}, seed=seed, device="cpu", **options
    )
    venv.seed(training_seed(seed))
    network = model.policy.features_extractor.network
    model.learn(10 * SAC.steps, lambda *_: clock(network, model.num_timesteps) or True)


def _as_dict(observations: Any) -> dict[str, torch.Tensor]:
    values = torch.as_tensor(observations.obs)
    parts = {"observation": values[:, :-CONTEXT_FEATURES], "context": values[:, -CONTEXT_FEATURES:]}
    return {**parts, MASK_KEY: torch.as_tensor(observations.mask)}


class _Actor(nn.Module):
    def __init__(self, observation_space: spaces.Space, temperature: float):
        super().__init__()
        self.network, self.temperature = Network(observation_space), temperature

    def forward(self, observations: Any, **_: Any) -> tuple[torch.Tensor, None]:
        tensors = _as_dict(observations)
        return (self.network(tensors)[0] / -self.temperature).masked_fill(~tensors[MASK_KEY], ILLEGAL_LOGIT), None


class _Critic(nn.Module):
    def __init__(self, observation_space: spaces.Space, gamma: float):
        super().__init__()
        self.network, self.horizon = Network(observation_space), gamma / (1 - gamma)

    def forward(self, observations: Any) -> torch.Tensor:
        costs, state = self.network(_as_dict(observations))
        return -costs - self.horizon * state.clamp(max=15).exp()


def tianshou_sac(
    clock: Clock,
    seed: int,
    n_envs: int = 256,
    learning_rate: float = 3e-3,
    batch_size: int = 512,
    transitions_per_update: int = 256,
    gamma: float = 0.9,
    n_steps: int = 3,
    alpha: float = 0.1,
) -> None:
    set_random_seed(seed)
    envs = TianshouBatch(MO_ID, n_envs, training_seed(seed))
    space, adam = envs.envs.single_observation_space, partial(AdamOptimizerFactory, learning_rate)
    actor = _Actor(space, alpha)
    learner = algorithm.DiscreteSAC(
        policy=DiscreteSACPolicy(actor=actor, action_space=envs.action_space),
        policy_optim=adam(),
        critic=_Critic(space, gamma),
        critic2=_Critic(space, gamma),
        critic_optim=adam(),
        tau=0.05,
        gamma=gamma,
        alpha=alpha,
        n_step_return_horizon=n_steps,
    )
    buffer = VectorReplayBuffer(100_000, n_envs, random_seed=seed)
    collector = Collector(learner, envs, buffer)
    collector.reset()
    # Tianshou's trainer does the same, and keeps statistics besides.
    with policy_within_training_step(learner.policy):
        while True:
            with torch.no_grad():
                collector.collect(n_step=4 * transitions_per_update)
            for _ in range(4):
                learner.update(buffer, batch_size)
            clock(actor.network, collector.collect_step)


LEARNERS = {"DiscreteSAC": discrete_sac, "MaskablePPO": maskable_ppo, "Tianshou": tianshou_sac}
CANDIDATES: dict[str, list[dict[str, Any]]] = {
    "DiscreteSAC": [
        {},
        {
            "n_envs": 256,
            "learning_starts": 4000,
            "n_steps": 3,
            "gamma": 0.9,
            "batch_size": 512,
            "transitions_per_update": 256,
        },
        {
            "n_envs": 256,
            "learning_starts": 2000,
            "n_steps": 3,
            "gamma": 0.9,
            "batch_size": 512,
            "transitions_per_update": 512,
            "learning_rate": 0.01,
        },
        {
            "n_envs": 256,
            "learning_starts": 2000,
            "n_steps": 2,
            "gamma": 0.7,
            "batch_size": 256,
            "transitions_per_update": 256,
            "learning_rate": 0.01,
            "target_entropy_share": 0.3,
        },
        {
            "n_envs": 256,
            "learning_starts": 2000,
            "n_steps": 5,
            "gamma": 0.8,
            "batch_size": 512,
            "transitions_per_update": 256,
            "learning_rate": 0.01,
            "ent_coef": 0.3,
        },
        {
            "n_envs": 256,
            "learning_starts": 2000,
            "n_steps": 4,
            "gamma": 0.9,
            "batch_size": 512,
            "transitions_per_update": 512,
            "learning_rate": 0.02,
        },
    ],
    "MaskablePPO": [
        {},
        {"n_steps": 8, "n_epochs": 2, "batch_size": 512},
        {"n_steps": 16, "n_epochs": 2, "learning_rate": 0.01, "temperature": 0.3},
        {"n_steps": 16, "gamma": 0.8, "gae_lambda": 0.6},
        {"n_steps": 16, "n_epochs": 2, "gamma": 0.95, "gae_lambda": 0.8},
        {"learning_rate": 0.01, "n_epochs": 2, "batch_size": 512},
    ],
    "Tianshou": [
        {},
        {"n_envs": 64, "learning_rate": 0.01, "gamma": 0.7, "n_steps": 2, "batch_size": 256},
        {"n_envs": 64, "learning_rate": 0.01, "gamma": 0.8, "n_steps": 5, "alpha": 0.3},
        {"n_envs": 128, "n_steps": 5, "learning_rate": 0.01, "transitions_per_update": 512, "batch_size": 1024},
        {"n_envs": 128, "gamma": 0.5, "n_steps": 1, "alpha": 0.03},
        {"n_envs": 128, "learning_rate": 0.01, "alpha": 0.3, "transitions_per_update": 128, "batch_size": 256},
    ],
}
