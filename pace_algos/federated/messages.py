"""What travels between the server and its clients: safetensors bytes, of which every entry is checked on arrival."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import safetensors.numpy

from pace_algos.federated.maths import dequantise, quantise, quantised_sizes
from pace_algos.federated.weights import Weights

Arrays = dict[str, np.ndarray]

_LARGEST = 1e15
"""No entry may exceed this, so that sums, squares and momentum stay finite."""


def pack(entries: Mapping[str, Any]) -> bytes:
    """Arrays and numbers as bytes."""
    return safetensors.numpy.save({name: np.asarray(value, order="C") for name, value in entries.items()})


def unpack(data: bytes) -> Arrays:
    try:
        return safetensors.numpy.load(data)
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError("it is not readable as safetensors") from error


def entry(arrays: Arrays, name: str, dtype: type, *shape: int) -> np.ndarray:
    """The entry `name`, if it has this type and shape and holds only finite values."""
    if name not in arrays:
        raise ValueError(f"it lacks {name}")
    array = arrays[name]
    if array.dtype != dtype or array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape} of {array.dtype}, not {shape} of {np.dtype(dtype)}")
    if not (np.abs(array) <= _LARGEST).all():
        raise ValueError(f"{name} holds NaN, infinite or huge values")
    return array


def _amount(arrays: Arrays, name: str, dtype: type) -> Any:
    if (value := entry(arrays, name, dtype).item()) < 0:
        raise ValueError(f"{name} is negative")
    return value


def _opened(data: bytes, model: Weights) -> Arrays:
    arrays = unpack(data)
    if entry(arrays, "layout", np.int64) != model.layout:
        raise ValueError("it is for a model with other layers or shapes")
    return arrays


@dataclass(frozen=True)
class Round:
    """Where training stands. `number` counts from 1 to `total`, and `seed` is the client's own for this round."""

    number: int
    total: int
    seed: int


@dataclass(frozen=True)
class Broadcast:
    """The global model, and the last round's mean squared drift (0 if unknown)."""

    round: int
    rounds: int
    seed: int
    drift: float
    weights: np.ndarray

    def encode(self, model: Weights) -> bytes:
        return pack({"layout": model.layout, **vars(self)})

    @classmethod
    def decode(cls, data: bytes, model: Weights) -> Self:
        try:
            arrays = _opened(data, model)
            counts = {name: _amount(arrays, name, np.int64) for name in ("round", "rounds", "seed")}
            weights = entry(arrays, "weights", np.float32, model.size)
            return cls(**counts, drift=_amount(arrays, "drift", np.float64), weights=weights)
        except ValueError as error:
            raise ValueError(f"The server's message is refused: {error}.") from error


@dataclass(frozen=True)
class Update:
    """A client's answer to a round of training.

    Attributes:
        drift: ‖w_k − w_g‖².
        dissimilarity: Δ of eq. 11, or 0 if the method does not measure it.
        delta: The change to the weights; None if the client stays silent.
    """

    round: int
    samples: int
    drift: float = 0.0
    dissimilarity: float = 0.0
    delta: np.ndarray | None = None

    def encode(self, model: Weights, bits: int | None) -> bytes:
        entries = {"layout": model.layout, **vars(self)}
        if (delta := entries.pop("delta")) is None:
            return pack(entries)
        if bits is None:
            return pack({**entries, "delta": delta})
        codes, scales = quantise(delta[: model.trained], bits)
        return pack({**entries, "delta": delta[model.trained :], "codes": codes, "scales": scales})

    @classmethod
    def decode(cls, data: bytes, model: Weights, bits: int | None) -> Self:
        arrays, delta = _opened(data, model), None
        if "delta" in arrays:
            delta = entry(arrays, "delta", np.float32, model.size - (model.trained if bits else 0))
            if bits:
                code_bytes, blocks = quantised_sizes(model.trained, bits)
                packed = entry(arrays, "codes", np.uint8, code_bytes), entry(arrays, "scales", np.float32, blocks)
                delta = np.concatenate([dequantise(*packed, bits, model.trained), delta])
        counts = {name: _amount(arrays, name, np.int64) for name in ("round", "samples")}
        measures = {name: _amount(arrays, name, np.float64) for name in ("drift", "dissimilarity")}
        if delta is not None and not counts["samples"]:
            raise ValueError("it has weights but no samples")
        return cls(**counts, **measures, delta=delta)


@dataclass(frozen=True)
class Score:
    """The global model's quality on a client's own test, and how much that test counts."""

    quality: float
    samples: int


@dataclass(frozen=True)
class ScoreReply(Score):
    """A client's score for the model that came out of `round`."""

    round: int

    def encode(self) -> bytes:
        return pack({"quality": float(self.quality), "samples": int(self.samples), "round": self.round})

    @classmethod
    def decode(cls, data: bytes) -> Self:
        arrays = unpack(data)
        counts = {name: _amount(arrays, name, np.int64) for name in ("samples", "round")}
        return cls(entry(arrays, "quality", np.float64).item(), **counts)
