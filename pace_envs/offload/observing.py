"""Writing observations, in compiled code. `live` builds its own from the same parts.

Queues are short and of unpredictable length, so a loop for each would spend most of its time on mispredicted
branches. The tasks of all visible queues are therefore measured in one loop.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pace_envs.compiled import inlined, kernel
from pace_envs.offload import queues
from pace_envs.offload.arrivals import device_cpu
from pace_envs.offload.logarithm import log1p
from pace_envs.offload.observation import (
    BACKLOG,
    CLOUD,
    DEVICE,
    DEVICE_SHARE,
    ENERGY,
    FIRST_EDGE,
    FREQUENCY,
    HISTOGRAM,
    LATENCY,
    LOG_BOUND,
    OFFERED_LOAD,
    PREFERENCE,
    QUEUE_LENGTH,
    REFERENCE_FREQ,
    SERVER_COUNT,
    TASK_BITS,
    TASK_CYCLES,
    TASK_FEATURES,
    TRANSIT,
)
from pace_envs.offload.state import State


@inlined
def compress(value: np.float32) -> np.float32:
    return min(log1p(value), np.float32(LOG_BOUND))


@inlined
def cpu_of(state: State, env: int, target: int, user: int) -> Any:
    return state.cpus[env, np.uint64(device_cpu(state, user) if target == DEVICE else target - 1)]


@inlined
def position_of(row: int, target: int, targets: int) -> np.uint64:
    """A position in the observation. Being unsigned spares the check for negative indices."""
    return np.uint64(TASK_FEATURES + row * targets + target)


@inlined
def compress_features(observation: np.ndarray, targets: int) -> None:
    for position in range(TASK_FEATURES + HISTOGRAM * targets):
        observation[position] = compress(observation[position])


@inlined
def set_units(config: Any, site: Any) -> None:
    site.time_unit = site.mean_cycles / REFERENCE_FREQ
    site.energy_unit = config.kappa * REFERENCE_FREQ**2 * site.mean_cycles


@inlined
def write_mask(config: Any, site: Any, mask: np.ndarray, observation: np.ndarray) -> None:
    """Write the mask, and the tier rows that repeat it."""
    for target in range(len(mask)):
        mask[target] = legal = target < FIRST_EDGE + site.num_edges
        observation[position_of(HISTOGRAM + config.histogram_bins + min(target, FIRST_EDGE), target, len(mask))] = legal


@inlined
def write_context(config: Any, site: Any, server_capacity: float, device_capacity: float, context: np.ndarray) -> None:
    context[PREFERENCE], context[SERVER_COUNT] = site.preference, compress(np.float32(site.num_edges))
    context[OFFERED_LOAD] = compress(np.float32(site.mean_cycles * config.total_rate / server_capacity))
    context[DEVICE_SHARE] = device_capacity / (device_capacity + server_capacity)


@inlined
def add_queued(sums: Any, remaining: float, cycles: float) -> None:
    """Add a queued task to its target's sums, for a waiting task of `cycles`."""
    sums.backlog += remaining
    sums.overlap += min(remaining, cycles)


@inlined
def bin_scale(config: Any, site: Any) -> tuple[float, float]:
    """The histogram's bins per cycle, and its last bin."""
    return 1 / (site.mean_cycles * config.histogram_width), config.histogram_bins - 1.0


@inlined
def cell_of(remaining: float, scale: tuple[float, float], target: int, targets: int) -> int:
    """Where a queued task counts, from the start of the histogram rows."""
    return int(min(remaining * scale[0], scale[1])) * targets + target


@inlined
def write_queue(
    site: Any, freq: float, length: int, sums: Any, observation: np.ndarray, target: int, targets: int
) -> None:
    observation[position_of(QUEUE_LENGTH, target, targets)] = length
    observation[position_of(BACKLOG, target, targets)] = sums.backlog / site.mean_cycles
    observation[position_of(FREQUENCY, target, targets)] = freq * (1 / REFERENCE_FREQ)


@inlined
def write_task(site: Any, cycles: float, bits: float, observation: np.ndarray) -> None:
    observation[TASK_CYCLES] = cycles / site.mean_cycles
    observation[TASK_BITS] = bits / site.mean_bits if site.mean_bits else 0.0


class Placing(NamedTuple):
    """What a task's estimates have in common on all targets. As local values, they are read only once."""

    cycles: float
    cloud_delay: float
    tx_power: float
    kappa: float
    fifo: int
    per_second: float
    per_joule: float


@inlined
def placing_of(config: Any, site: Any, cycles: float) -> Placing:
    per_second, per_joule = 1 / site.time_unit, 1 / site.energy_unit
    return Placing(cycles, site.cloud_delay, config.tx_power, config.kappa, config.fifo, per_second, per_joule)


@inlined
def write_estimates(
    task: Placing, freq: float, upload: float, sums: Any, observation: np.ndarray, target: int, targets: int
) -> tuple[float, float]:
    """Write what the task would need on a target. Returns its transit time and energy there."""
    transit = upload + (task.cloud_delay if target == CLOUD else 0.0)
    energy = task.tx_power * upload + task.kappa * freq * freq * task.cycles
    # Under processor sharing the task and each other one delay each other by the smaller of their works.
    latency = transit + (task.cycles + (sums.backlog if task.fifo else 2 * sums.overlap)) / freq
    observation[position_of(TRANSIT, target, targets)] = transit * task.per_second
    observation[position_of(ENERGY, target, targets)] = energy * task.per_joule
    observation[position_of(LATENCY, target, targets)] = latency * task.per_second
    return transit, energy


@inlined
def _open_queue(state: State, env: int, cpu: Any, target: int) -> None:
    """Bring a CPU up to the waiting task's arrival, and get its sums ready."""
    now, sums = state.tasks[env, np.uint64(state.sites[env].decided)].arrival, state.queue_sums[target]
    queues.advance(cpu, state.tasks[env], state.links[env], now, state.config[0].fifo)
    sums.virtual_time, sums.backlog, sums.overlap = queues.virtual_time_at(cpu, now), 0.0, 0.0


@inlined
def _measure_tasks(
    state: State, env: int, listed: np.ndarray, length: int, observation: np.ndarray, targets: int
) -> int:
    """Add the listed tasks to their targets' sums and histograms. Drops ended ones, and returns the new length."""
    config, site, tasks = state.config[0], state.sites[env], state.tasks[env]
    bins, cycles = config.histogram_bins, tasks[np.uint64(site.decided)].cycles
    scale, kept = bin_scale(config, site), np.uint64(0)
    for position in range(length):
        index = listed[position]
        task = tasks[np.uint64(index)]
        tag, target = task.tag, task.target
        sums = state.queue_sums[np.uint64(target)]
        # Tasks in transit count in full, and so do those that wait under FIFO.
        remaining = max(min(task.cycles, tag - sums.virtual_time), 0.0)
        add_queued(sums, remaining, cycles)
        listed[kept], state.task_scratch[kept] = index, cell_of(remaining, scale, target, targets)
        kept += np.uint64(tag != queues.ENDED)
    for position in range(TASK_FEATURES + (HISTOGRAM + bins) * targets):
        observation[position] = 0
    for position in range(bins * targets):
        state.bin_counts[position] = 0
    for position in range(np.int64(kept)):
        cell = np.uint64(state.task_scratch[position])
        in_bin = state.bin_counts[cell] + 1
        state.bin_counts[cell] = in_bin
        observation[position_of(HISTOGRAM, 0, targets) + cell] = state.log_counts[np.uint64(in_bin)]
    return int(np.int64(kept))


@inlined
def observe(state: State, env: int, first_slot: int) -> None:
    """Write the waiting task's observation, which then needs `compress_features`. Other devices catch up later."""
    config, site, observation = state.config[0], state.sites[env], state.observation[env]
    task, targets = state.tasks[env, np.uint64(site.decided)], state.mask.shape[1]
    for target in range(FIRST_EDGE + site.num_edges):
        _open_queue(state, env, cpu_of(state, env, target, task.user), target)
    # The device's tasks join the end of the servers' list for this once.
    listed = state.offloaded[env]
    on_device = queues.list_tasks(cpu_of(state, env, DEVICE, task.user), state.links[env], listed, site.num_offloaded)
    site.num_offloaded = (
        _measure_tasks(state, env, listed, site.num_offloaded + on_device, observation, targets) - on_device
    )

    placing, bits = placing_of(config, site, task.cycles), task.bits
    fixed_rate = not math.isnan(site.uplink_rate)
    upload_at_unit_efficiency = bits / site.uplink_rate if fixed_rate else bits * math.log(2) / site.bandwidth
    write_task(site, task.cycles, bits, observation)
    for target in range(FIRST_EDGE + site.num_edges):
        cpu, sums, upload = cpu_of(state, env, target, task.user), state.queue_sums[target], 0.0
        if target != DEVICE:
            efficiency = 1.0 if fixed_rate else state.efficiency[np.uint64(first_slot + target - 1)]
            upload = upload_at_unit_efficiency / efficiency
        write_queue(site, cpu.freq, cpu.num_running + cpu.num_in_transit, sums, observation, target, targets)
        cpu.transit, cpu.energy = write_estimates(placing, cpu.freq, upload, sums, observation, target, targets)


@kernel
def observe_devices(state: State, env: int, listed: np.ndarray, out: np.ndarray) -> None:
    """Write each user's device queue into a row of `out`, as an observation with one target and no task."""
    for user in range(len(out)):
        cpu = cpu_of(state, env, DEVICE, user)
        _open_queue(state, env, cpu, DEVICE)
        length = queues.list_tasks(cpu, state.links[env], listed, 0)
        _measure_tasks(state, env, listed, length, out[user], 1)
        write_queue(state.sites[env], cpu.freq, length, state.queue_sums[DEVICE], out[user], DEVICE, 1)
        compress_features(out[user], 1)
