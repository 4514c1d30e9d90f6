"""Observations from a running system's own measurements, so that a scheduler can use a policy with no simulator."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pace_envs import checks
from pace_envs.compiled import inlined, kernel
from pace_envs.masks import MASK_KEY
from pace_envs.offload import observing
from pace_envs.offload.observation import (
    CLOUD,
    CONTEXT_FEATURES,
    DEVICE,
    FIRST_EDGE,
    HISTOGRAM,
    TIERS,
    observation_size,
)
from pace_envs.offload.settings import LARGEST, SMALLEST, OffloadSettings, latency_weight, positive
from pace_envs.offload.state import QUEUE_SUMS, ROW, SITE, config_of

_FREQ, _RATE, _LENGTH = range(3)


class Target(NamedTuple):
    """A CPU that could run the task, as measured now.

    Attributes:
        freq: Its cycles per second.
        queued: The cycles left of each task that runs or waits there. One that is still uploading counts in full.
        rate: The bits per second at which this task's user would upload to it. The device has none.
    """

    freq: float
    queued: Sequence[float] | np.ndarray = ()
    rate: float | None = None


@dataclass(frozen=True, kw_only=True)
class LiveSite:
    """What changes slowly at a site, in SI units. `dataclasses.replace` updates it as the averages drift.

    The fields with a default mean what the environment's settings do. The last three must be the policy's own.

    Attributes:
        tasks_per_second: The mean arrival rate of all users together.
        mean_cycles, mean_bits: The mean task's.
        device_capacity: The summed frequencies of all users' devices.
    """

    tasks_per_second: float
    mean_cycles: float
    mean_bits: float
    device_capacity: float
    cloud_delay: float = 0.1
    kappa: float = OffloadSettings.kappa
    tx_power: float = OffloadSettings.tx_power
    discipline: str = OffloadSettings.discipline
    max_edges: int = OffloadSettings.max_edges
    histogram_bins: int = OffloadSettings.histogram_bins
    histogram_width: float = OffloadSettings.histogram_width

    def __post_init__(self) -> None:
        names = {field.name for field in dataclasses.fields(OffloadSettings)}
        settings = OffloadSettings(**{name: value for name, value in vars(self).items() if name in names})
        config, site = config_of(settings, np.zeros(0, dtype=ROW), None), np.zeros(1, dtype=SITE)
        config["total_rate"] = positive("tasks_per_second", self.tasks_per_second)
        site["mean_cycles"] = positive("mean_cycles", self.mean_cycles)
        site["mean_bits"] = checks.number("mean_bits", self.mean_bits, high=LARGEST)
        site["cloud_delay"] = checks.number("cloud_delay", self.cloud_delay)
        vars(self).update(
            device_capacity=positive("device_capacity", self.device_capacity),
            max_edges=settings.max_edges,
            histogram_bins=settings.histogram_bins,
            _config=config,
            _site=site,
        )


def live_observation(
    site: LiveSite,
    *,
    cycles: float,
    bits: float,
    device: Target,
    cloud: Target,
    edges: Sequence[Target],
    preference: float | Sequence[float],
) -> dict[str, np.ndarray]:
    """The observation that the simulator would give for a task of `cycles` and `bits` with these measurements.

    Action 0 is then `device`, the task's own user's, 1 is `cloud`, and 2 + j is `edges[j]`. Leave out a server that
    is down or out of reach. The call keeps no state, so threads may share a site.

    Args:
        preference: The weight on latency. Policies of `MEC-Offload-Constrained-v0` need 1.
    """
    if len(edges) > site.max_edges:
        raise ValueError(
            f"There are {len(edges)} edges, but max_edges is {site.max_edges}. Raise it for the policy too."
        )
    weight = latency_weight(preference)
    if weight is None:
        raise ValueError("preference must be a weight from 0 to 1, got None.")
    cycles, bits = checks.number("cycles", cycles, high=LARGEST), checks.number("bits", bits, high=LARGEST)
    targets, width = (device, cloud, *edges), site.max_edges + FIRST_EDGE
    mask, context = np.empty(width, dtype=np.int8), np.empty(CONTEXT_FEATURES, dtype=np.float32)
    observation = np.zeros(observation_size(width, site.histogram_bins), dtype=np.float32)
    arrays = _as_arrays(targets)
    if arrays is None or not _write(
        vars(site)["_config"],
        vars(site)["_site"].copy(),
        site.device_capacity,
        weight,
        cycles,
        bits,
        *arrays,
        np.zeros(1, dtype=QUEUE_SUMS),
        mask,
        context,
        observation,
    ):
        _explain(targets)
    return {MASK_KEY: mask, "context": context, "observation": observation}


def _as_arrays(targets: Sequence[Target]) -> tuple[np.ndarray, np.ndarray] | None:
    """A row for each target, and all queued tasks in turn; None if they are not numbers."""
    try:
        table = np.array([(one.freq, one.rate, len(one.queued)) for one in targets], dtype=float)
        queued = np.concatenate([one.queued for one in targets], dtype=float)
    except (AttributeError, TypeError, ValueError):
        return None
    return (table, queued) if queued.ndim == 1 else None


def _explain(targets: Sequence[Any]) -> None:
    """Raise the error that names the bad measurement. Looking for it takes longer than the whole observation."""
    for action, target in enumerate(targets):
        name = TIERS[action] if action < FIRST_EDGE else f"edges[{action - FIRST_EDGE}]"
        if not isinstance(target, Target):
            raise ValueError(f"{name} must be a Target, got {target!r}.")
        positive(f"{name}.freq", target.freq)
        if action != DEVICE:
            positive(f"{name}.rate", target.rate)
        elif target.rate is not None:
            raise ValueError("device takes no rate, since nothing is uploaded to it.")
        if np.ndim(target.queued) != 1:
            raise ValueError(f"{name}.queued must list the cycles left of each task, got {target.queued!r}.")
        for position, remaining in enumerate(target.queued):
            checks.number(f"{name}.queued[{position}]", remaining, high=LARGEST)
    raise ValueError("Each Target's measurements must be ints or floats.")


@inlined
def _are_valid(table: np.ndarray, queued: np.ndarray) -> bool:
    valid = np.isnan(table[DEVICE, _RATE])
    for target in range(len(table)):
        valid &= SMALLEST <= table[target, _FREQ] <= LARGEST
        valid &= target == DEVICE or SMALLEST <= table[target, _RATE] <= LARGEST
    for remaining in queued:
        valid &= 0 <= remaining <= LARGEST
    return valid


@kernel
def _write(
    configs: np.ndarray,
    sites: np.ndarray,
    device_capacity: float,
    preference: float,
    cycles: float,
    bits: float,
    table: np.ndarray,
    queued: np.ndarray,
    scratch_sums: np.ndarray,
    mask: np.ndarray,
    context: np.ndarray,
    observation: np.ndarray,
) -> bool:
    """Fill the last three arrays, unless a measurement is out of range."""
    if not _are_valid(table, queued):
        return False
    config, site, sums, width = configs[0], sites[0], scratch_sums[0], len(mask)
    site.preference, site.num_edges = preference, len(table) - FIRST_EDGE
    observing.set_units(config, site)
    observing.write_mask(config, site, mask, observation)
    observing.write_context(config, site, table[CLOUD:, _FREQ].sum(), device_capacity, context)
    observing.write_task(site, cycles, bits, observation)
    placing, scale = observing.placing_of(config, site, cycles), observing.bin_scale(config, site)
    counts = observation[observing.position_of(HISTOGRAM, 0, width) :][: config.histogram_bins * width]
    first = 0
    for target in range(len(table)):
        freq, length = table[target, _FREQ], int(table[target, _LENGTH])
        sums.backlog = sums.overlap = 0.0
        for remaining in queued[first : first + length]:
            observing.add_queued(sums, remaining, cycles)
            counts[observing.cell_of(remaining, scale, target, width)] += 1
        first += length
        upload = 0.0 if target == DEVICE else bits / table[target, _RATE]
        observing.write_queue(site, freq, length, sums, observation, target, width)
        observing.write_estimates(placing, freq, upload, sums, observation, target, width)
    observing.compress_features(observation, width)
    for cell in range(len(counts)):
        if counts[cell]:
            counts[cell] = np.log1p(np.float64(counts[cell]))
    return True
