"""Means with confidence intervals."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit


@dataclass(frozen=True)
class Estimate:
    """A mean and the half-width of its 95% interval, which is None for a single sample."""

    mean: float
    half_width: float | None

    @classmethod
    def of(cls, samples: ArrayLike) -> "Estimate":
        """The Student-t interval of independent samples. For a paired interval, pass the differences."""
        values = np.asarray(samples, dtype=float)
        if len(values) < 2:
            return cls(float(values.mean()), None)
        standard_error = values.std(ddof=1) / np.sqrt(len(values))
        return cls(float(values.mean()), float(stdtrit(len(values) - 1, 0.975) * standard_error))

    def __format__(self, spec: str) -> str:
        spec = spec or ".4g"
        return format(self.mean, spec) + ("" if self.half_width is None else f" ± {format(self.half_width, spec)}")
