"""The parts of the default policies."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn


class RunningMoments(nn.Module):
    """The mean and standard deviation of each column of the batches seen so far, kept in the state dict.

    Args:
        min_weight: The least weight that a new batch gets. Above 0, old batches are forgotten.
    """

    mean: torch.Tensor
    std: torch.Tensor
    count: torch.Tensor

    def __init__(self, size: int, initial_std: float, min_weight: float = 0.0):
        super().__init__()
        self.min_weight = min_weight
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("std", torch.full((size,), initial_std))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))

    def update(self, batch: torch.Tensor) -> None:
        self.count += len(batch)
        weight = max(len(batch) / int(self.count), self.min_weight)
        batch_mean = batch.mean(0)
        shift = batch_mean - self.mean
        within = (1 - weight) * self.std.square() + weight * (batch - batch_mean).square().mean(0)
        self.std.copy_((within + weight * (1 - weight) * shift.square()).sqrt())
        self.mean += weight * shift

    def normalize(self, values: torch.Tensor) -> torch.Tensor:
        # The floor grows with the mean, so that the rounding error of a constant column is not blown up.
        return (values - self.mean) / self.std.maximum(1e-5 * self.mean.abs() + 1e-8)

    def restore(self, normalized: torch.Tensor) -> torch.Tensor:
        return torch.addcmul(self.mean, normalized, self.std)


class WeightAverage:
    """The mean of the values that some parameters had. It holds arrays, so that a checkpoint loads on any device."""

    def __init__(self) -> None:
        self._totals: list[np.ndarray] = []
        self._count = 0

    def add(self, parameters: Sequence[torch.Tensor]) -> None:
        values = [parameter.detach().cpu().double().numpy() for parameter in parameters]
        self._totals = list(map(np.add, self._totals, values)) if self._count else values
        self._count += 1

    @torch.no_grad()
    def copy_to(self, parameters: Sequence[torch.Tensor]) -> None:
        for parameter, total in zip(parameters, self._totals, strict=True):
            parameter.copy_(torch.as_tensor(total / self._count))


def _tanh(values: torch.Tensor) -> torch.Tensor:
    halves = (values + values).sigmoid_()
    return halves.add_(halves).sub_(1)


class _DifferentiableTanh(torch.autograd.Function):
    """One node with tanh's own derivative, where autograd would go back through each operation of `_tanh`."""

    @staticmethod
    def forward(context: Any, values: torch.Tensor) -> torch.Tensor:
        result = _tanh(values)
        context.save_for_backward(result)
        return result

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> torch.Tensor:
        return torch.ops.aten.tanh_backward.default(gradient, *context.saved_tensors)


class Tanh(nn.Module):
    """tanh as 2σ(2x) − 1. Torch hands its own tanh to MKL, which takes eight times as long on AMD processors."""

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return _DifferentiableTanh.apply(values) if values.requires_grad else _tanh(values)


def mlp(sizes: Sequence[int], output_gain: float) -> nn.Sequential:
    """A tanh network with orthogonal weights, as in SB3."""
    layers: list[nn.Module] = []
    for position, (inputs, outputs) in enumerate(itertools.pairwise(sizes), start=2):
        linear = nn.Linear(inputs, outputs)
        is_last = position == len(sizes)
        nn.init.orthogonal_(linear.weight, output_gain if is_last else math.sqrt(2))
        nn.init.zeros_(linear.bias)
        layers += [linear] if is_last else [linear, Tanh()]
    return nn.Sequential(*layers)


class Critics(nn.ModuleList):
    """One separate network for each signal, with their values side by side."""

    def __init__(self, sizes: Sequence[int], n_values: int):
        super().__init__(mlp([*sizes, 1], output_gain=1.0) for _ in range(n_values))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return torch.cat([critic(features) for critic in self], dim=-1)
