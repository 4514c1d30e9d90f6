"""Discrete-SAC's policy for the offloading ids."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import LinearSchedule
from torch import nn

from pace_algos.common.masking import masked_log_softmax
from pace_algos.common.target_network import (
    CostHead,
    PackedTargets,
    QuickPredict,
    TargetEncoder,
    Targets,
    targets_of,
    zeroed,
)
from pace_algos.discrete_sac.policies import Scores, SoftPolicy
from pace_envs import checks
from pace_envs.offload import observation as layout

_CRITICS = 2
_TYPICAL_COST_TO_GO = 30.0
_TYPICAL_LUCK_SHARE = -0.04


class _Network(nn.Module):
    """One encoder under the actor's head and both critics'."""

    def __init__(
        self, observation_space: spaces.Space, width: int, histogram: bool, pooled_head: bool, greedy_start: bool
    ):
        super().__init__()
        self.encoder = TargetEncoder(observation_space, width, histogram, pooled_head)
        self.actor = CostHead(width, 1, greedy_start)
        self.critics = CostHead(width, _CRITICS, greedy_start)
        self.state_head = nn.Sequential(nn.Linear(width, width), nn.ReLU(), zeroed(nn.Linear(width, _CRITICS + 1)))


class OffloadPolicy(QuickPredict, SoftPolicy):
    """Scores each target from its own features and the mean of all, with weights that fit any number of servers.

    A critic is the state's value, less the action's weighted estimate, less a learned correction for what the action
    costs later tasks. The corrections start at 0, so the untrained policy is `Greedy`.

    Args:
        width: The size of the hidden layers.
        histogram: False hides the histograms.
        pooled_head: True scores targets from the pooled features alone, as the papers do.
        greedy_start: False leaves the estimates out of the scores, so that they are learned from nothing.
    """

    learner_defaults: ClassVar[Mapping[str, Any]] = {
        "learning_rate": LinearSchedule(3e-3, 0.0, 1.0),
        "buffer_size": 100_000,
        "learning_starts": 20_000,
        "batch_size": 1024,
        "transitions_per_update": 1024,
        "tau": 0.05,
        "gamma": 0.98,
        "n_steps": 25,
        "ent_coef": "auto_0.1",
        "target_entropy_share": LinearSchedule(0.6, 0.4, 1.0),
    }
    raw_inputs = ("norm_obs", "norm_reward")
    warms_up_at_random = False
    has_modes = False
    network: _Network

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        width: int = 48,
        histogram: bool = True,
        pooled_head: bool = False,
        greedy_start: bool = True,
        **kwargs: Any,
    ):
        super().__init__(observation_space, action_space, **kwargs)
        if not self.use_masks:
            raise ValueError("OffloadPolicy always obeys masks: leave out use_masks=False.")
        self._settings: dict[str, Any] = {
            "width": checks.integer("width", width, 1, 4096),
            "histogram": checks.flag("histogram", histogram),
            "pooled_head": checks.flag("pooled_head", pooled_head),
            "greedy_start": checks.flag("greedy_start", greedy_start),
        }
        self.install(_Network(observation_space, **self._settings), lr_schedule)

    def portable_settings(self) -> dict[str, Any]:
        return dict(self._settings)

    def _logits(self, network: _Network, targets: Targets, features: torch.Tensor) -> torch.Tensor:
        # Only the critics train the encoder. Dividing by the temperature keeps the actor's outputs in units of cost.
        corrections = network.actor(targets, features.detach())[0]
        return targets.unpack(network.actor.estimates(targets) + corrections) / -self.log_temperature.exp()

    def _scores(self, network: Any, observations: Any) -> Scores:
        targets = PackedTargets(observations)
        features, summary = network.encoder(targets)
        logits = self._logits(network, targets, features)
        corrections = targets.unpack(network.critics(targets, features))
        # Centred under the policy, corrections are learned only from its random choices. Otherwise they would also
        # absorb whatever the chosen target's features say about the state's value.
        probs = masked_log_softmax(logits.detach(), self.legal(observations)).exp()
        corrections = corrections - (probs * corrections).sum(dim=-1, keepdim=True)
        outputs = network.state_head(summary).T
        costs_to_go = _TYPICAL_COST_TO_GO * outputs[:_CRITICS].clamp(max=15).exp()
        q_values = -(targets.unpack(network.critics.estimates(targets)) + corrections + costs_to_go[..., None])
        # Errors count relative to the state's value, so that overloaded sites do not drown out the rest.
        scale = costs_to_go.detach().mean(dim=0)
        return Scores(logits, q_values, (outputs[_CRITICS] + _TYPICAL_LUCK_SHARE) * scale, (scale + 5) / 7)

    def logits(self, observations: Any) -> torch.Tensor:
        targets = targets_of(observations)
        return self._logits(self.network, targets, self.network.encoder(targets)[0])

    def scores(self, observations: Any) -> Scores:
        return self._scores(self.network, observations)

    def target_scores(self, observations: Any) -> Scores:
        # The slow copy's own actor values the next state, which saves a second pass through the encoder.
        return self._scores(self.target_network, observations)

    def luck(self, observations: Any) -> np.ndarray:
        """How much larger than the mean each task is, which is most of the noise in returns."""
        return np.expm1(observations["observation"][:, layout.TASK_CYCLES]) - 1
