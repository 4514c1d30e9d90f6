"""One CPU's queue, under processor sharing or FIFO.

Both disciplines run in virtual time: the cycles that each task has received under processor sharing, and that all
have received together under FIFO. A task gets a tag when it reaches the CPU, and ends when virtual time reaches that
tag. The tasks at the CPU form a list in tag order, and those in transit one in order of reaching it. One loop,
`_play`, moves a CPU on, both for real and to project when its tasks would end if no more were sent.

A long queue also keeps the tasks at the CPU in a `sum_tree`, so that a step need not visit them:

- Under FIFO the tree holds those that wait, by their cycles. Nothing can delay them, so projections skip to the last.
- Under processor sharing it holds all, by their tags. Projections treat them as one *pool*, whose work up to virtual
  time v is Σ min(tag, v) cycles. Their own completions are out of date until they end, or until `settle`.

A step then takes O((1 + p) log n), for n tasks at the CPU and p in transit to it. The p remains because a task that
overtakes others changes the tag of each.
"""

import math
from typing import Any

import numpy as np

from pace_envs.compiled import inlined, kernel
from pace_envs.offload import sum_tree
from pace_envs.offload.state import NO_TASK, Queued, at, put

IN_TRANSIT, ENDED = math.inf, -math.inf
"""The tags of tasks that are not at the CPU."""

_REAL, _PROJECT_EACH, _PROJECT_POOL = np.arange(3)
_TRANSIT_SHARE = 1 / 8
"""With a tree, projecting a task in transit costs more. Each raises the length that counts as long by this share."""


@inlined
def _place_in(links: np.ndarray, order: np.ndarray, head: int, index: int) -> int:
    """The task after which this one belongs in a list sorted by `order`, and among equals by arrival."""
    before, after, key = NO_TASK, head, at(order, index)
    while after != NO_TASK and (at(order, after) < key or (at(order, after) == key and after < index)):
        before, after = after, at(links, after)
    return before


@inlined
def _link_after(links: np.ndarray, head: int, before: int, index: int) -> int:
    """Put a task into a list. Returns the new head."""
    if before == NO_TASK:
        put(links, index, head)
        return index
    put(links, index, at(links, before))
    put(links, before, index)
    return head


@inlined
def _push(heap: np.ndarray, size: int, index: int, tag: float, pool_work: float) -> int:
    slot = size
    while slot and at(heap, (slot - 1) // 2).tag > tag:
        put(heap, slot, at(heap, (slot - 1) // 2))
        slot = (slot - 1) // 2
    entry = at(heap, slot)
    entry.task, entry.tag, entry.pool_work = index, tag, pool_work
    return size + 1


@inlined
def _drop_first(heap: np.ndarray, size: int) -> int:
    slot, last = 0, size - 1
    while 2 * slot + 1 < last:
        child = 2 * slot + 1
        if child + 1 < last and at(heap, child + 1).tag < at(heap, child).tag:
            child = 2 * slot + 2
        if at(heap, child).tag >= at(heap, last).tag:
            break
        put(heap, slot, at(heap, child))
        slot = child
    put(heap, slot, at(heap, last))
    return last


@inlined
def _has_pool(cpu: Any, queued: Queued) -> bool:
    return cpu.is_long and not queued.fifo


@inlined
def _pool_work(cpu: Any, queued: Queued, virtual_time: float) -> float:
    return sum_tree.capped_sum(queued.nodes, cpu.tree, virtual_time)


@inlined
def _is_late(task: Any, queued: Queued) -> bool:
    return task.completion - task.arrival > queued.deadline


@inlined
def _play(cpu: Any, queued: Queued, until: float, mode: int) -> tuple[float, int]:
    """Handle the CPU's events up to `until`. Returns the rise in summed latency, and in missed deadlines.

    A projection leaves the lists as they are, and keeps the tasks that start in a heap. With a pool, `num_running`
    counts only those, and the pool's own tasks end with no event unless they are at risk.
    """
    tasks, links, heap, fifo, freq = queued.tasks, queued.links, queued.heap, queued.fifo, cpu.freq
    running, in_transit, num_running = cpu.running, cpu.in_transit, cpu.num_running
    clock, virtual_time = cpu.clock, cpu.virtual_time
    last_tag = at(tasks, cpu.last).tag if fifo and num_running else 0.0
    heap_size, added_latency, added_misses, pool_work, pool_delay = 0, 0.0, 0, 0.0, 0.0
    if mode == _PROJECT_POOL:
        running, num_running, pool_work = NO_TASK, 0, _pool_work(cpu, queued, virtual_time)
        heap_size = _push_tasks_at_risk(cpu, queued, pool_work)
    elif mode == _PROJECT_EACH and fifo and cpu.is_long and num_running:
        running, num_running = cpu.last, 1

    while True:
        first, tag = running, math.inf if running == NO_TASK else at(tasks, running).tag
        if heap_size and heap[0].tag < tag:
            first, tag = heap[0].task, heap[0].tag
        speed, next_end = 0.0, math.inf
        if first != NO_TASK:
            speed = freq if fifo else freq / num_running
            next_end = clock + max(tag - virtual_time, 0.0) / speed
            if mode == _PROJECT_POOL:
                next_end += max(heap[0].pool_work - pool_work, 0.0) / freq
        next_start = math.inf if in_transit == NO_TASK else at(tasks, in_transit).ready
        if (first == NO_TASK and in_transit == NO_TASK) or (mode == _REAL and min(next_start, next_end) > until):
            break

        if next_start < next_end:
            if mode == _PROJECT_POOL:
                work = pool_work + num_running * virtual_time + (next_start - clock) * freq
                virtual_time, later_work = sum_tree.fill(queued.nodes, cpu.tree, num_running, virtual_time, work)
                pool_work, pool_delay = later_work, pool_delay + num_running * (later_work - pool_work) / freq
            else:
                virtual_time += (next_start - clock) * speed
            index, in_transit, clock, num_running = in_transit, at(links, in_transit), next_start, num_running + 1
            last_tag = (max(virtual_time, last_tag) if fifo else virtual_time) + at(tasks, index).cycles
            if mode == _REAL:
                running = _start(cpu, queued, running, index, virtual_time, last_tag)
            else:
                work = _pool_work(cpu, queued, last_tag) if mode == _PROJECT_POOL else 0.0
                heap_size = _push(heap, heap_size, index, last_tag, work)
            continue

        task, clock, virtual_time = at(tasks, first), next_end, tag
        if mode == _PROJECT_POOL:
            pool_work, pool_delay = heap[0].pool_work, pool_delay + num_running * (heap[0].pool_work - pool_work) / freq
        if mode != _PROJECT_POOL or task.tag == IN_TRANSIT:
            num_running, added_latency = num_running - 1, added_latency + (clock - task.completion)
        if mode != _REAL or _has_pool(cpu, queued):
            was_late, task.completion = _is_late(task, queued), clock
            added_misses += int(_is_late(task, queued)) - int(was_late)
        if first == running:
            running = at(links, first)
        elif fifo:  # Tags came in order, so the rest is a heap as it stands.
            heap, heap_size = heap[1:], heap_size - 1
        else:
            heap_size = _drop_first(heap, heap_size)
        if mode == _REAL:
            _end(cpu, queued, first, running)
            if not num_running:
                virtual_time = last_tag = 0.0  # Small numbers keep their precision.

    if mode == _REAL:
        cpu.clock, cpu.virtual_time, cpu.speed = clock, virtual_time, speed
        cpu.running, cpu.in_transit, cpu.num_running = running, in_transit, num_running
        cpu.next_event = min(next_start, next_end)
    elif mode == _PROJECT_POOL:
        added_latency, cpu.pool_delay = added_latency + (pool_delay - cpu.pool_delay), pool_delay
    return added_latency, added_misses


@inlined
def _start(cpu: Any, queued: Queued, running: int, index: int, virtual_time: float, tag: float) -> int:
    """Put a task that has reached the CPU into the list that `running` heads. Returns the new head."""
    task = at(queued.tasks, index)
    task.tag = tag
    if queued.fifo:
        before, cpu.last = NO_TASK if running == NO_TASK else cpu.last, index
        if cpu.is_long and before != NO_TASK:
            _add_to_tree(cpu, queued, index)
    elif cpu.is_long:
        # The pool and the task delay each other by their overlap, which is now certain. What else delays the task
        # is still in transit, and from now on counts as delaying the pool.
        overlap = _pool_work(cpu, queued, tag) - _pool_work(cpu, queued, virtual_time)
        cpu.pool_delay += task.completion - task.ready - (task.cycles + 2 * overlap) / cpu.freq
        before = _add_to_tree(cpu, queued, index)
    else:
        before = _place_in(queued.links, queued.tasks.tag, running, index)  # type: ignore[attr-defined]
    cpu.num_in_transit -= 1
    return _link_after(queued.links, running, before, index)


@inlined
def _end(cpu: Any, queued: Queued, index: int, following: int) -> None:
    at(queued.tasks, index).tag = ENDED
    leaving = following if queued.fifo else index
    if cpu.is_long and leaving != NO_TASK:
        cpu.tree = sum_tree.remove(queued.nodes, leaving)


@inlined
def _add_to_tree(cpu: Any, queued: Queued, index: int) -> int:
    """Returns the task before this one in the tree."""
    task = queued.tasks[index]
    cpu.tree, before = sum_tree.insert(queued.nodes, cpu.tree, index, task.cycles if queued.fifo else task.tag)
    if not queued.fifo and not math.isnan(queued.deadline):
        cpu.watch_tree, _ = sum_tree.insert(queued.watch_nodes, cpu.watch_tree, index, 0.0)
        cpu.pooled_cycles += task.cycles
    return before


@inlined
def _push_tasks_at_risk(cpu: Any, queued: Queued, pool_work: float) -> int:
    """Fill the heap with the pool's tasks that may have become late, and return their number.

    A late task stays late, and no task gets more than its own cycles before another ends. So a task that is on time
    needs no look until the cycles sent to the CPU have used up its slack. That level is its key in the watch tree.
    """
    nodes, sent, index, size = queued.watch_nodes, cpu.pooled_cycles, cpu.in_transit, 0
    while index != NO_TASK and cpu.watch_tree != NO_TASK:
        sent, index = sent + queued.tasks[index].cycles, queued.links[index]
    while cpu.watch_tree != NO_TASK and nodes[sum_tree.first(nodes, cpu.watch_tree)].key <= sent:
        index = sum_tree.first(nodes, cpu.watch_tree)
        cpu.watch_tree, task = sum_tree.remove(nodes, index), queued.tasks[index]
        if task.tag != ENDED and not _is_late(task, queued):
            size = _push(queued.heap, size, index, task.tag, _pool_work(cpu, queued, task.tag))
    for entry in queued.heap[:size]:
        time_left = queued.tasks[entry.task].arrival + queued.deadline - cpu.clock
        slack = time_left * cpu.freq - (entry.pool_work - pool_work)
        cpu.watch_tree, _ = sum_tree.insert(nodes, cpu.watch_tree, entry.task, cpu.pooled_cycles + slack)
    return size


@inlined
def clear(cpu: Any) -> None:
    cpu.clock = cpu.virtual_time = cpu.speed = 0.0
    cpu.next_event, cpu.running, cpu.in_transit = math.inf, NO_TASK, NO_TASK
    cpu.num_running = cpu.num_in_transit = cpu.is_long = 0


@inlined
def virtual_time_at(cpu: Any, now: float) -> float:
    """The virtual time at a moment before the CPU's next event."""
    return cpu.virtual_time + (now - cpu.clock) * cpu.speed


@inlined
def advance(cpu: Any, queued: Queued, now: float) -> None:
    """Handle the CPU's events up to `now`. Its clock stops at the last one, so looking at a CPU changes no result."""
    if cpu.next_event <= now:
        _play(cpu, queued, now, _REAL)


@inlined
def send(cpu: Any, queued: Queued, index: int) -> None:
    """Put a task in transit to the CPU. Until `project` runs, it counts as having no latency."""
    task = at(queued.tasks, index)
    task.tag, task.completion = IN_TRANSIT, task.arrival
    before = _place_in(queued.links, queued.tasks.ready, cpu.in_transit, index)  # type: ignore[attr-defined]
    cpu.in_transit = _link_after(queued.links, cpu.in_transit, before, index)
    cpu.num_in_transit += 1
    cpu.next_event = min(cpu.next_event, task.ready)


@inlined
def project_each(cpu: Any, queued: Queued) -> tuple[float, int]:
    """`project`, task by task."""
    return _play(cpu, queued, math.inf, _PROJECT_EACH)


@kernel
def _project_pool(cpu: Any, queued: Queued) -> tuple[float, int]:
    return _play(cpu, queued, math.inf, _PROJECT_POOL)


@inlined
def project(cpu: Any, queued: Queued) -> tuple[float, int]:
    """Work out when the tasks end if no more are sent. Returns the rise in summed latency, and in missed deadlines."""
    added_latency, added_misses = _project_pool(cpu, queued) if _has_pool(cpu, queued) else project_each(cpu, queued)
    return max(added_latency, 0.0), added_misses  # Rounding alone can make the rise negative.


@kernel
def settle(cpu: Any, queued: Queued) -> None:
    """Bring the completions of the CPU's tasks up to date."""
    if _has_pool(cpu, queued):
        project_each(cpu, queued)


@inlined
def adapt_to_length(cpu: Any, queued: Queued, long_queue: int) -> bool:
    """Build a tree for a queue that has grown long, and drop it at half that length. Returns whether it did either."""
    is_long = cpu.num_running * (1 + cpu.is_long) > long_queue * (1 + cpu.num_in_transit * _TRANSIT_SHARE)
    if is_long == cpu.is_long:
        return False
    settle(cpu, queued)
    cpu.is_long, cpu.tree, cpu.watch_tree, cpu.pooled_cycles = is_long, NO_TASK, NO_TASK, 0.0
    if is_long:
        index = queued.links[cpu.running] if queued.fifo else cpu.running
        while index != NO_TASK:
            _add_to_tree(cpu, queued, index)
            index = queued.links[index]
        if not queued.fifo:
            _project_pool(cpu, queued)  # This sets `pool_delay`.
    return True


@inlined
def list_tasks(cpu: Any, queued: Queued, out: np.ndarray, start: int) -> int:
    """Write the CPU's tasks that are in no tree into `out` from `start` on. Returns the position after them."""
    running = min(cpu.num_running, queued.fifo) if cpu.is_long else cpu.num_running
    index, end = cpu.running, start + running + cpu.num_in_transit
    for position in range(start, end):
        if position == start + running:
            index = cpu.in_transit
        put(out, position, index)
        index = at(queued.links, index)
    return end
