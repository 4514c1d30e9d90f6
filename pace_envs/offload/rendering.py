"""Drawing an offloading episode: one bar per CPU, as tall as the time that its queue needs."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pace_envs.offload import observation as layout

_WIDTH, _HEIGHT = 640, 360
_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 625, 70, 320
_TICKS = (0, 1, 3, 10, 30, 100)
_MOST_DEVICES = 100
_COLOURS = {"cloud": "#0072b2", "edge": "#009e73", "device": "#e69f00"}


def _height_of(backlog_time: float) -> float:
    return _BOTTOM - (_BOTTOM - _TOP) * min(float(np.log1p(backlog_time) / np.log1p(_TICKS[-1])), 1.0)


def draw(site: np.void, task: np.void, servers: np.ndarray, devices: np.ndarray) -> np.ndarray:
    """From the records of a site and its waiting task, and the observation's rows by target and by user."""
    devices = devices[:_MOST_DEVICES]
    bars = [("cloud", servers[layout.CLOUD])]
    bars += [("edge", rows) for rows in servers[layout.FIRST_EDGE :][: site["num_edges"]]]
    bars += [("device", rows) for rows in devices]

    image = Image.new("RGB", (_WIDTH, _HEIGHT), "white")
    canvas, font = ImageDraw.Draw(image), ImageFont.load_default(12)
    title = (
        f"Task {site['decided'] + 1} at {task['arrival']:.1f} s from user {task['user']} (outlined), "
        f"{task['cycles'] / site['mean_cycles']:.2f} of the mean size"
    )
    canvas.text((_LEFT, 10), title, "black", font)
    canvas.text((_LEFT, 28), "Time to clear each queue in T0, with its number of tasks", "gray", font)
    for tick in _TICKS:
        canvas.line([_LEFT, _height_of(tick), _RIGHT, _height_of(tick)], "#dddddd")
        canvas.text((_LEFT - 6, _height_of(tick)), str(tick), "gray", font, anchor="rm")
    slot = (_RIGHT - _LEFT) / len(bars)
    for position, (tier, rows) in enumerate(bars):
        length, backlog, frequency = np.expm1(rows[[layout.QUEUE_LENGTH, layout.BACKLOG, layout.FREQUENCY]])
        left, top = _LEFT + slot * position, min(_height_of(backlog / frequency), _BOTTOM - 2)
        is_sender = tier == "device" and position - (len(bars) - len(devices)) == task["user"]
        box = [left + 0.1 * slot, top, left + 0.9 * slot, _BOTTOM]
        canvas.rectangle(box, _COLOURS[tier], "black" if is_sender else None, width=2)
        if slot >= 14:
            canvas.text((left + slot / 2, top - 3), f"{length:.0f}", "black", font, anchor="mb")
    for position, (tier, colour) in enumerate(_COLOURS.items()):
        left = _LEFT + 90 * position
        canvas.rectangle([left, 335, left + 12, 347], colour)
        canvas.text((left + 18, 341), tier, "black", font, anchor="lm")
    return np.array(image)
