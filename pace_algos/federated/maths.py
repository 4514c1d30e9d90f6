"""The equations of ADM (ARLO eq. 8–13), and quantisation."""

import math
from collections.abc import Sequence

import numpy as np
import torch

MAX_EXPONENT = 10.0
LOSS_FLOOR = 1e-8
BLOCK = 256
"""This many values share one scale when quantised."""


def proximal_coefficient(squared_distance: float, mu: float, sigma2: float) -> float:
    """Eq. 9: μ₀ exp(‖w − w_g‖² / σ²). The paper's exponent has no cap, and overflows in the first round."""
    return mu * math.exp(min(squared_distance / sigma2, MAX_EXPONENT))


class ProximalPull:
    """The proximal term of eq. 8, as a step that follows each step of any optimiser.

    The step is implicit, w ← w_g + (w − w_g) / (1 + ημ), so that no μ can overshoot the global model.
    """

    def __init__(self, parameters: Sequence[torch.Tensor], mu: float, adaptive: bool):
        self.parameters = [parameter.detach() for parameter in parameters]
        self.anchors = [parameter.clone() for parameter in self.parameters]
        self.mu, self.adaptive = mu, adaptive
        self.sigma2 = math.inf

    def anchor(self, sigma2: float) -> None:
        """Take the present weights as the global model."""
        torch._foreach_copy_(self.anchors, self.parameters)
        self.sigma2 = sigma2

    def __call__(self, learning_rate: float) -> None:
        mu = self.mu
        if self.adaptive:
            norms = torch.stack(torch._foreach_norm(torch._foreach_sub(self.parameters, self.anchors))).tolist()
            mu = proximal_coefficient(math.hypot(*norms) ** 2, mu, self.sigma2)
        torch._foreach_lerp_(self.parameters, self.anchors, 1 - 1 / (1 + learning_rate * mu))


def loss_dissimilarity(local_loss: float, global_loss: float) -> float:
    """Eq. 11: how far local training moved a client's loss, relative to the global model's loss on the same data."""
    return abs(local_loss - global_loss) / max(global_loss, LOSS_FLOOR)


def takes_part(dissimilarity: float, threshold: float) -> bool:
    """Eq. 12."""
    return dissimilarity > threshold


def weighted_mean(values: Sequence[np.ndarray], samples: Sequence[int]) -> np.ndarray:
    """Eq. 13 over the clients that uploaded, in double precision."""
    total = np.zeros(np.shape(values[0]))
    for value, count in zip(values, samples, strict=True):
        total += np.float64(count) * value
    return total / sum(samples)


def quantised_sizes(size: int, bits: int) -> tuple[int, int]:
    """How many bytes of codes and how many scales `quantise` gives."""
    blocks = -(-size // BLOCK)
    return blocks * BLOCK * bits // 8, blocks


def quantise(values: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Packed codes and each block's step. A block has 2^bits − 1 even levels, which span its largest magnitude."""
    top = 2 ** (bits - 1) - 1
    blocks = np.pad(values, (0, -len(values) % BLOCK)).reshape(-1, BLOCK)
    scales = np.abs(blocks).max(axis=1) / np.float32(top)
    levels = np.rint(blocks / np.where(scales > 0, scales, 1)[:, None]).clip(-top, top)
    planes = (levels + top).astype(np.uint8).reshape(8 // bits, -1)
    return np.bitwise_or.reduce(planes << _shifts(bits)), scales


def dequantise(codes: np.ndarray, scales: np.ndarray, bits: int, size: int) -> np.ndarray:
    levels = ((codes >> _shifts(bits)) & (2**bits - 1)).astype(np.float32) - (2 ** (bits - 1) - 1)
    return (levels.reshape(-1, BLOCK) * scales[:, None]).ravel()[:size]


def _shifts(bits: int) -> np.ndarray:
    return np.arange(0, 8, bits, dtype=np.uint8)[:, None]
