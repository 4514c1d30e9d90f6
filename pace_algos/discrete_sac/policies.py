"""The policies of `DiscreteSAC`: what the learner asks of one, and the general-purpose ones."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, create_mlp
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import nn

from pace_algos.common.masking import has_mask
from pace_envs import checks
from pace_envs.masks import MASK_KEY


class Scores(NamedTuple):
    """A network's view of a batch of states.

    Attributes:
        logits: The actor's, before masking.
        q_values: (critics, batch, actions).
        luck_weight: How much return each unit of `luck` explains.
        error_scale: The size of critic error to expect; losses are measured in this unit.
    """

    logits: torch.Tensor
    q_values: torch.Tensor
    luck_weight: torch.Tensor | float = 0.0
    error_scale: torch.Tensor | float = 1.0


class SoftPolicy(BasePolicy):
    """An actor, twin critics with a slow copy, and the temperature. Subclasses call `install` with their network."""

    learner_defaults: ClassVar[Mapping[str, Any]] = {
        "learning_rate": 3e-3,
        "buffer_size": 200_000,
        "learning_starts": 1_000,
        "batch_size": 256,
        "transitions_per_update": 16,
        "tau": 0.1,
        "gamma": 0.99,
        "n_steps": 3,
        "ent_coef": "auto_0.5",
        "target_entropy_share": 0.7,
    }
    """The values that `DiscreteSAC` takes for arguments that are left as None."""
    warms_up_at_random = True
    has_modes = True
    """Whether a layer may act differently in training. Switching every layer at every step takes time."""

    def __init__(
        self, observation_space: spaces.Space, action_space: spaces.Space, use_masks: bool = True, **kwargs: Any
    ):
        if not isinstance(action_space, spaces.Discrete):
            raise ValueError(f"DiscreteSAC needs a Discrete action space, got {action_space}.")
        super().__init__(observation_space, action_space, **kwargs)
        self.num_actions, self.first_action = int(action_space.n), int(action_space.start)
        self.use_masks = use_masks
        self._masked = use_masks and has_mask(observation_space)
        if self._masked and observation_space[MASK_KEY].shape != (self.num_actions,):  # type: ignore[index]
            raise ValueError(
                f"The observation's {MASK_KEY} must have one entry for each of {self.num_actions} actions."
            )
        self.log_temperature = nn.Parameter(torch.zeros(()), requires_grad=False)

    def install(self, network: nn.Module, lr_schedule: Schedule) -> None:
        self.network = network
        self.target_network = copy.deepcopy(network).requires_grad_(False).eval()
        options: dict[str, Any] = {"fused": True} if self.optimizer_class is torch.optim.Adam else {}
        self.optimizer = self.optimizer_class(
            network.parameters(), lr=lr_schedule(1), **options | self.optimizer_kwargs
        )  # type: ignore[call-arg]

    def logits(self, observations: PyTorchObs) -> torch.Tensor:
        """The actor's logits alone, which is all that acting needs."""
        raise NotImplementedError

    def scores(self, observations: PyTorchObs) -> Scores:
        raise NotImplementedError

    def target_scores(self, observations: PyTorchObs) -> Scores:
        """The scores that value the next state."""
        raise NotImplementedError

    def luck(self, observations: Any) -> np.ndarray | float:
        """A zero-mean signal in the observations that no action affects. The critics explain it away as noise."""
        return 0.0

    def portable_settings(self) -> dict[str, Any]:
        raise NotImplementedError

    def legal(self, observations: Any) -> Any:
        """The mask of a batch of arrays or tensors, or None if every action is legal."""
        return observations[MASK_KEY] != 0 if self._masked else None

    def action_log_probs(self, observations: PyTorchObs) -> torch.Tensor:
        """The log-probabilities to act on. A masked action's is −∞, and so below any other however low."""
        logits = self.logits(observations)
        if self._masked:
            logits = logits.masked_fill(observations[MASK_KEY].logical_not(), -math.inf)  # type: ignore[index]
        return logits.log_softmax(dim=-1)

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> torch.Tensor:
        if self._masked and not observation[MASK_KEY].any(dim=-1).all():  # type: ignore[index]
            raise ValueError("The action mask allows no action.")
        log_probs = self.action_log_probs(observation)
        if not deterministic:
            # Adding Gumbel noise and taking the largest draws from the distribution.
            log_probs = log_probs - torch.rand_like(log_probs).clamp_(min=1e-30).log_().neg_().log_()
        return log_probs.argmax(dim=-1) + self.first_action

    def forward(self, observation: PyTorchObs, deterministic: bool = False) -> torch.Tensor:
        return self._predict(observation, deterministic)

    def set_training_mode(self, mode: bool) -> None:
        if self.has_modes and mode != self.training:
            self.train(mode)
            self.target_network.eval()

    def _get_constructor_parameters(self) -> dict[str, Any]:
        given_spaces = {"observation_space": self.observation_space, "action_space": self.action_space}
        return {**given_spaces, "lr_schedule": self._dummy_schedule, **self.portable_settings()}


_ACTIVATIONS: dict[str, type[nn.Module]] = {
    kind.__name__: kind for kind in (nn.ReLU, nn.Tanh, nn.ELU, nn.GELU, nn.SiLU, nn.LeakyReLU)
}


class MlpPolicy(SoftPolicy):
    """Separate multilayer perceptrons for the actor and each critic.

    Args:
        net_arch: The hidden widths, or a dict of them for "pi" and "qf" as in SB3's SAC.
    """

    default_extractor: ClassVar[type] = FlattenExtractor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        net_arch: Sequence[int] | Mapping[str, Sequence[int]] = (64, 64),
        activation_fn: type[nn.Module] | str = nn.ReLU,
        **kwargs: Any,
    ):
        super().__init__(
            observation_space, action_space, **{"features_extractor_class": self.default_extractor, **kwargs}
        )
        widths = net_arch if isinstance(net_arch, Mapping) else {"pi": net_arch, "qf": net_arch}
        self.net_arch = {"pi": list(widths["pi"]), "qf": list(widths["qf"])}
        if isinstance(activation_fn, str):
            activation_fn = _ACTIVATIONS[checks.choice("activation_fn", activation_fn, _ACTIVATIONS)]
        self.activation_fn = activation_fn
        self._is_standard = (
            self.features_extractor_class is self.default_extractor and activation_fn in _ACTIVATIONS.values()
        )
        self.has_modes = not self._is_standard
        # An extractor that learns belongs to each network; one that only flattens runs once for all three.
        extractor = self.make_features_extractor()
        self._extractor_learns = bool(extractor.state_dict())
        self.flattener = nn.Identity() if self._extractor_learns else extractor
        perceptrons = (self._perceptron(extractor.features_dim, self.net_arch[part]) for part in ("pi", "qf", "qf"))
        self.install(nn.ModuleList(perceptrons), lr_schedule)

    def _perceptron(self, inputs: int, widths: list[int]) -> nn.Module:
        extractor = [self.make_features_extractor()] if self._extractor_learns else []
        return nn.Sequential(*extractor, *create_mlp(inputs, self.num_actions, widths, self.activation_fn))

    def _inputs(self, observations: PyTorchObs) -> Any:
        return self.flattener(preprocess_obs(observations, self.observation_space, self.normalize_images))

    def _scores(self, observations: PyTorchObs, with_critics_of: Any) -> Scores:
        inputs = self._inputs(observations)
        actor, *_ = self.network.children()
        _, *critics = with_critics_of
        return Scores(actor(inputs), torch.stack([critic(inputs) for critic in critics]))

    def logits(self, observations: PyTorchObs) -> torch.Tensor:
        actor, *_ = self.network.children()
        return actor(self._inputs(observations))

    def scores(self, observations: PyTorchObs) -> Scores:
        return self._scores(observations, self.network)

    def target_scores(self, observations: PyTorchObs) -> Scores:
        return self._scores(observations, self.target_network)

    def portable_settings(self) -> dict[str, Any]:
        if not self._is_standard:
            raise ValueError(
                "A policy with its own extractor or activation cannot be stored without code. Use model.save."
            )
        return {
            "net_arch": self.net_arch,
            "activation_fn": self.activation_fn.__name__,
            "features_extractor_kwargs": self.features_extractor_kwargs,
            "normalize_images": self.normalize_images,
            "use_masks": self.use_masks,
        }


class MultiInputPolicy(MlpPolicy):
    """`MlpPolicy` for Dict observations, whose `action_mask` it obeys."""

    default_extractor = CombinedExtractor
