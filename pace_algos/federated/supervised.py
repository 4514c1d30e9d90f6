"""A client that fits any torch model to its own examples by SGD."""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from pace_algos.federated.client import Trainer
from pace_algos.federated.messages import Arrays, Round, Score
from pace_envs import checks

Examples = tuple[Any, Any]
"""Inputs and targets as tensors or arrays, with one example along the first axis of each."""
Measure = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
"""A batch's mean, from the model's outputs and the targets."""

_LOSS_EXAMPLES = 512
_TEST_BATCH = 128
_MAX_EXAMPLES_PER_ROUND = 100_000_000


def accuracy(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return (outputs.argmax(dim=1) == targets).float().mean()


class SupervisedTrainer(Trainer):
    """Takes `local_steps` steps of plain SGD in each round, going through its shuffled examples as often as needed.

    Args:
        model: This client's own copy, on the device where it is to train.
        test: The examples on which this client scores the global model with `metric`.
    """

    def __init__(
        self,
        model: nn.Module,
        train: Examples,
        test: Examples | None = None,
        *,
        learning_rate: float = 0.05,
        local_steps: int = 100,
        batch_size: int = 32,
        loss: Measure = nn.functional.cross_entropy,
        metric: Measure = accuracy,
    ):
        self.model, self.loss_function, self.metric = model, loss, metric
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.device = next(model.parameters()).device
        self.inputs, self.targets = self._checked(train)
        self.test = None if test is None else self._checked(test)
        self.learning_rate = checks.number("learning_rate", learning_rate, 0, 1e6, above=True)
        batch_size = checks.integer("batch_size", batch_size, 1, _MAX_EXAMPLES_PER_ROUND)
        local_steps = checks.integer("local_steps", local_steps, 1, _MAX_EXAMPLES_PER_ROUND // batch_size)
        self.batches = torch.zeros(local_steps, batch_size, dtype=torch.long, device=self.device)

    def _checked(self, examples: Examples) -> Examples:
        inputs, targets = (torch.as_tensor(part, device=self.device) for part in examples)
        if len(inputs) != len(targets):
            raise ValueError(f"There are {len(inputs)} inputs but {len(targets)} targets.")
        return inputs, targets

    def settings(self) -> dict[str, Any]:
        tensors = (self.inputs, self.targets, *(self.test or ()))
        measures = self.loss_function, self.metric
        return {
            "learning_rate": self.learning_rate,
            "batches": list(self.batches.shape),
            "data": [zlib.crc32(part.cpu().contiguous().view(-1).view(torch.uint8).numpy().data) for part in tensors],
            "measures": [getattr(measure, "__qualname__", type(measure).__name__) for measure in measures],
        }

    def prepare(self, round: Round) -> int:
        count, needed = len(self.inputs), self.batches.numel()
        if count:
            generator = np.random.default_rng(round.seed)
            passes = generator.permuted(np.tile(np.arange(count), (-(-needed // count), 1)), axis=1)
            self.batches.copy_(torch.from_numpy(passes.ravel()[:needed]).view_as(self.batches))
            self._loss_sample = torch.from_numpy(generator.permutation(count)[:_LOSS_EXAMPLES])
        return count

    def fit(self, kept: Arrays) -> Arrays:
        self.model.train()
        for batch in self.batches:
            loss = self.loss_function(
                self.model(self.inputs.index_select(0, batch)), self.targets.index_select(0, batch)
            )
            gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
            with torch.no_grad():
                torch._foreach_add_(self.parameters, gradients, alpha=-self.learning_rate)  # type: ignore[arg-type]
            if self.after_step:
                self.after_step(self.learning_rate)
        return {}

    @torch.no_grad()
    def _mean(self, measure: Measure, inputs: torch.Tensor, targets: torch.Tensor) -> float:
        self.model.eval()
        parts = zip(inputs.split(_TEST_BATCH), targets.split(_TEST_BATCH), strict=True)
        return float(sum(measure(self.model(part), wanted).double() * len(part) for part, wanted in parts)) / len(
            inputs
        )

    def loss(self) -> float:
        return self._mean(self.loss_function, self.inputs[self._loss_sample], self.targets[self._loss_sample])

    def score(self) -> Score:
        if self.test is None or not len(self.test[0]):
            return super().score()
        return Score(self._mean(self.metric, *self.test), len(self.test[0]))
