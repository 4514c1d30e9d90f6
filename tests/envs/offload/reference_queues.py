"""A plain event simulator that shares no code or method with the compiled one: it tracks each task's remaining work."""

import math
from collections import defaultdict


def run_cpu(tasks, freq, discipline, until=math.inf):
    """For (ready, cycles) pairs, the completion times (None if not done by `until`) and the remaining cycles."""
    left = [cycles for _, cycles in tasks]
    done = [None] * len(tasks)
    upcoming = sorted(range(len(tasks)), key=lambda i: tasks[i][0])
    present, now = [], 0.0
    while upcoming or present:
        served = present[:1] if discipline == "fifo" else present
        next_ready = tasks[upcoming[0]][0] if upcoming else math.inf
        smallest = min(served, key=lambda i: left[i], default=None)
        next_done = now + left[smallest] * len(served) / freq if served else math.inf
        step_to = min(next_ready, next_done, until)
        for i in served:
            left[i] = max(left[i] - (step_to - now) * freq / len(served), 0.0)
        now = step_to
        if next_done <= now:
            done[smallest] = now
            present.remove(smallest)
        elif next_ready <= now:
            present.append(upcoming.pop(0))
        else:
            break
    return done, left


def run_site(placed, discipline):
    """For (cpu name, freq, ready, cycles) tuples, each one's completion time."""
    by_cpu = defaultdict(list)
    for index, (name, freq, _, _) in enumerate(placed):
        by_cpu[name, freq].append(index)
    completions = [None] * len(placed)
    for (_, freq), indices in by_cpu.items():
        done, _ = run_cpu([placed[i][2:] for i in indices], freq, discipline)
        for index, time in zip(indices, done, strict=True):
            completions[index] = time
    return completions
