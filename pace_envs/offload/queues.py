"""One CPU's queue, under processor sharing or FIFO.

Both disciplines run in virtual time: the cycles that each task has received under processor sharing, and that all
have received together under FIFO. A task gets a tag when it reaches the CPU, and ends when virtual time reaches that
tag. The tasks at the CPU form a list in tag order, and those in transit one in order of reaching it.

`links` holds the next task of each list. Kept apart from the tasks, it stays in the cache even for long queues, so that
walking a list need not wait for one task before it can fetch the next.
"""

import math
from typing import Any

import numpy as np

from pace_envs.compiled import inlined
from pace_envs.offload.state import NO_TASK

IN_TRANSIT, ENDED = math.inf, -math.inf
"""The tags of tasks that are not at the CPU."""


@inlined
def _virtual_speed(freq: float, num_running: int, fifo: int) -> float:
    return freq if fifo else freq / num_running


@inlined
def _tag(virtual_time: float, last_tag: float, cycles: float, fifo: int) -> float:
    return (max(virtual_time, last_tag) if fifo else virtual_time) + cycles


@inlined
def _insert(links: np.ndarray, order: np.ndarray, head: int, index: int) -> int:
    """Put a task into a list sorted by `order`, and among equals by arrival. Returns the new head."""
    before, after = NO_TASK, head
    key = order[index]
    while after != NO_TASK and (order[np.uint64(after)] < key or (order[np.uint64(after)] == key and after < index)):
        before, after = after, links[np.uint64(after)]
    links[index] = after
    if before == NO_TASK:
        return index
    links[before] = index
    return head


@inlined
def clear(cpu: Any) -> None:
    cpu.clock = cpu.virtual_time = cpu.speed = cpu.last_tag = 0.0
    cpu.next_end = cpu.next_start = math.inf
    cpu.running = cpu.in_transit = NO_TASK
    cpu.num_running = cpu.num_in_transit = 0


@inlined
def virtual_time_at(cpu: Any, now: float) -> float:
    """The virtual time at a moment before the CPU's next event."""
    return cpu.virtual_time + (now - cpu.clock) * cpu.speed


@inlined
def advance(cpu: Any, tasks: np.ndarray, links: np.ndarray, now: float, fifo: int) -> None:
    """Handle the CPU's events up to `now`. Its clock stops at the last one, so looking at a CPU changes no result."""
    while min(cpu.next_end, cpu.next_start) <= now:
        if cpu.next_end <= cpu.next_start:
            ended = tasks[np.uint64(cpu.running)]
            cpu.clock, cpu.virtual_time, cpu.running = cpu.next_end, ended.tag, links[np.uint64(cpu.running)]
            cpu.num_running -= 1
            ended.tag = ENDED
        else:
            index = cpu.in_transit
            cpu.virtual_time = virtual_time_at(cpu, cpu.next_start)
            cpu.clock, cpu.in_transit = cpu.next_start, links[index]
            cpu.next_start = math.inf if cpu.in_transit == NO_TASK else tasks[cpu.in_transit].ready
            cpu.last_tag = tasks[index].tag = _tag(cpu.virtual_time, cpu.last_tag, tasks[index].cycles, fifo)
            cpu.running = _insert(links, tasks.tag, cpu.running, index)  # type: ignore[attr-defined]
            cpu.num_running += 1
            cpu.num_in_transit -= 1
        if cpu.num_running:
            cpu.speed = _virtual_speed(cpu.freq, cpu.num_running, fifo)
            cpu.next_end = cpu.clock + max(tasks[cpu.running].tag - cpu.virtual_time, 0.0) / cpu.speed
        else:
            # Virtual time restarts, since small numbers keep their precision.
            cpu.next_end, cpu.speed, cpu.virtual_time, cpu.last_tag = math.inf, 0.0, 0.0, 0.0


@inlined
def list_tasks(cpu: Any, links: np.ndarray, out: np.ndarray, start: int) -> int:
    """Write the indices of the CPU's tasks into `out` from `start` on, and return how many there are."""
    index = cpu.running
    for position in range(cpu.num_running + cpu.num_in_transit):
        if position == cpu.num_running:
            index = cpu.in_transit
        out[np.uint64(start + position)], index = index, links[np.uint64(index)]
    return cpu.num_running + cpu.num_in_transit


@inlined
def _push(heap: np.ndarray, size: int, tasks: np.ndarray, index: int) -> None:
    slot = size
    while slot and tasks[heap[(slot - 1) // 2]].tag > tasks[index].tag:
        heap[slot] = heap[(slot - 1) // 2]
        slot = (slot - 1) // 2
    heap[slot] = index


@inlined
def _drop_first(heap: np.ndarray, size: int, tasks: np.ndarray) -> None:
    size -= 1
    moved, slot = heap[size], 0
    while 2 * slot + 1 < size:
        child = 2 * slot + 1
        if child + 1 < size and tasks[heap[child + 1]].tag < tasks[heap[child]].tag:
            child = 2 * slot + 2
        if tasks[heap[child]].tag >= tasks[moved].tag:
            break
        heap[slot], slot = heap[child], child
    heap[slot] = moved


@inlined
def send(cpu: Any, tasks: np.ndarray, links: np.ndarray, index: int) -> None:
    """Put a task in transit to the CPU. Until `project` runs, it counts as having no latency."""
    tasks[index].completion = tasks[index].arrival
    cpu.in_transit = _insert(links, tasks.ready, cpu.in_transit, index)  # type: ignore[attr-defined]
    cpu.num_in_transit += 1
    cpu.next_start = tasks[cpu.in_transit].ready


@inlined
def project(
    cpu: Any, tasks: np.ndarray, links: np.ndarray, heap: np.ndarray, fifo: int, deadline: float
) -> tuple[float, int]:
    """Work out when each task ends if no more arrive. Returns the rise in summed latency, and in missed deadlines.

    It plays the CPU forward until it is empty, and changes only the tasks' completions. For n tasks at the CPU and p
    in transit, that takes O(n + p log p).
    """
    clock, virtual_time, last_tag = cpu.clock, cpu.virtual_time, cpu.last_tag
    running, in_transit, num_running = cpu.running, cpu.in_transit, cpu.num_running
    heap_size, added_latency, added_misses = 0, 0.0, 0
    while num_running or in_transit != NO_TASK:
        first, next_end, speed = running, math.inf, 0.0
        if num_running:
            if heap_size and (running == NO_TASK or tasks[heap[0]].tag < tasks[running].tag):
                first = heap[0]
            speed = _virtual_speed(cpu.freq, num_running, fifo)
            next_end = clock + max(tasks[np.uint64(first)].tag - virtual_time, 0.0) / speed
        if in_transit != NO_TASK and (not num_running or tasks[in_transit].ready < next_end):
            task = tasks[in_transit]
            virtual_time += (task.ready - clock) * speed
            clock = task.ready
            last_tag = task.tag = _tag(virtual_time, last_tag, task.cycles, fifo)
            _push(heap, heap_size, tasks, in_transit)
            heap_size, num_running, in_transit = heap_size + 1, num_running + 1, links[in_transit]
            continue
        task = tasks[np.uint64(first)]
        clock, virtual_time, num_running = next_end, task.tag, num_running - 1
        added_latency += clock - task.completion
        added_misses += int(clock - task.arrival > deadline) - int(task.completion - task.arrival > deadline)
        task.completion = clock
        if first == running:
            running = links[np.uint64(first)]
        else:
            _drop_first(heap, heap_size, tasks)
            heap_size, task.tag = heap_size - 1, IN_TRANSIT
    # Rounding alone can make the rise negative.
    return max(added_latency, 0.0), added_misses
