"""The method table and the ablation: every method gets as many tuning trials and the same budget of uploads."""

import contextlib
from collections.abc import Collection
from dataclasses import dataclass
from itertools import groupby, product
from pathlib import Path
from typing import Any

import numpy as np

from pace_algos.common.files import short_digest
from pace_algos.families.federated.job import job_and_method
from pace_algos.federated.datasets import VARIANTS
from pace_algos.federated.in_process import train_federated
from pace_algos.federated.server import NoClientTrained
from pace_algos.runs.tasks import Task
from pace_algos.runs.workers import Workers

Options = dict[str, Any]

LAST_ROUNDS = 5
"""Accuracy moves by points from round to round, so a run's accuracy is its mean over this many."""
BASELINE, DEFAULT = "FedAvg", "FedAvg, momentum, 4 bits"
_MAIN = (BASELINE, DEFAULT)
_TUNING_SEED = 5000
_PAPER = {"method": "adm", "relative_tau": False, "max_silence": 1000}
_MOMENTA = {"server_momentum": (0.7, 0.5, 0.85)}

# A method's fixed options, and three values for each of its own knobs. The first are used to find the learning rate.
METHODS: dict[str, tuple[Options, dict[str, tuple[float, float, float]]]] = {
    BASELINE: ({"method": "fedavg"}, {}),
    "FedProx": ({"method": "fedprox"}, {"mu": (0.01, 0.001, 0.1)}),
    "ADM": (_PAPER, {"mu": (0.003, 0.0003, 0.03), "tau": (0.2, 0.05, 0.4)}),
    "ADM, parameter dissimilarity only": (_PAPER | {"loss_dissimilarity": False}, {"mu": (0.003, 0.0003, 0.03)}),
    "ADM, loss dissimilarity only": (_PAPER | {"parameter_dissimilarity": False}, {"tau": (0.2, 0.05, 0.4)}),
    "ADM, relative threshold": ({"method": "adm", "mu": 0.001, "max_silence": 3}, {"tau": (0.7, 0.5, 0.9)}),
    "FedAvg, momentum": ({"method": "fedavg"}, _MOMENTA),
    DEFAULT: ({"method": "fedavg", "bits": 4}, _MOMENTA),
}


@dataclass(frozen=True)
class Sizes:
    """`settings` gives α, the local steps, and the methods that run with them."""

    clients: int = 10
    uploads: int = 400
    seeds: int = 3
    settings: tuple[tuple[float, int, Collection[str]], ...] = (
        (0.5, 20, METHODS),
        (0.1, 20, METHODS),
        (0.5, 80, _MAIN),
    )
    learning_rates: tuple[float, ...] = (0.035, 0.07, 0.14)
    mnist_variants: tuple[str | None, ...] = (None, *VARIANTS)


FULL = Sizes()
QUICK = Sizes(2, 4, 1, settings=((0.5, 2, METHODS),), learning_rates=(0.07,), mnist_variants=(None,))


def run_one(folder: Path, *, dataset: str, method: str, uploads: int, seed: int, **options: Any) -> dict[str, Any]:
    """Train until `uploads` are spent, or for twice the rounds that this would take if nobody skipped."""
    job, chosen = job_and_method(dataset, method, options)
    trainers = [job.trainer(index, seed) for index in range(len(job.names))]
    rounds = 2 * uploads // len(trainers)
    curve: dict[str, list[float]] = {"round": [], "quality": [], "uploads": [], "uplink_bytes": []}

    def record(row: dict[str, Any]) -> bool:
        for key, values in curve.items():
            values.append(round(row[key], 4))
        return row["uploads"] >= uploads

    # A run that diverges is judged by the rounds that it has.
    with contextlib.suppress(NoClientTrained):
        train_federated(job.model(seed), trainers, rounds, chosen, seed=seed, until=record)
    return curve


def final_accuracy(curve: dict[str, Any]) -> float:
    return float(np.mean(curve["quality"][-LAST_ROUNDS:] or [0.0]))


def _knobs(label: str, place: int) -> Options:
    return {name: values[place] for name, values in METHODS[label][1].items()}


def _second_stage(label: str, rate: float) -> list[Options]:
    """Two more trials: the other values of a method's knobs or, if it has none, rates between those of the grid."""
    if METHODS[label][1]:
        return [{"learning_rate": rate, **_knobs(label, place)} for place in (1, 2)]
    return [{"learning_rate": round(rate * factor, 3)} for factor in (0.5**0.5, 2**0.5)]


def _best(row: dict[str, Any]) -> Options:
    return max(row["trials"], key=lambda trial: trial["validation_accuracy"])["options"]


def _with_controls(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Add FedAvg at every other rate that a method chose, since rates alone move accuracy as much as ADM does."""
    fedavg, *others = rows
    rates = sorted({row["chosen"]["learning_rate"] for row in others} - {fedavg["chosen"]["learning_rate"]})
    return [fedavg, *({**fedavg, "trials": [], "chosen": {"learning_rate": rate}} for rate in rates), *others]


def run(out: Path, seed: int, sizes: Sizes, workers: Workers, progress_bar: bool) -> list[dict[str, Any]]:
    """A row for each setting and method, with its tuning `trials`, what was `chosen`, and its test `runs`."""

    def perform(requests: list[tuple[dict[str, Any], Options]]) -> list[dict[str, Any]]:
        shared = {"network": "mlp", "batch_size": 32, "clients": sizes.clients, "uploads": sizes.uploads}
        arguments = [{**shared, **row["setting"], **METHODS[row["label"]][0], **own} for row, own in requests]
        return workers.run([Task(out / short_digest(one), run_one, one) for one in arguments], progress_bar)

    def tune(trials: list[tuple[dict[str, Any], Options]]) -> None:
        curves = perform([(row, {**options, "validation": True, "seed": _TUNING_SEED}) for row, options in trials])
        for (row, options), curve in zip(trials, curves, strict=True):
            row["trials"].append({"options": options, "validation_accuracy": round(final_accuracy(curve), 5)})

    rows: list[dict[str, Any]] = [
        {"label": label, "setting": {"dataset": "fashion-mnist", "alpha": alpha, "local_steps": steps}, "trials": []}
        for alpha, steps, labels in sizes.settings
        for label in labels
    ]
    tune([(row, {"learning_rate": rate, **_knobs(row["label"], 0)}) for row in rows for rate in sizes.learning_rates])
    tune([(row, options) for row in rows for options in _second_stage(row["label"], _best(row)["learning_rate"])])
    for row in rows:
        row["chosen"] = _best(row)
    # The MNIST sample is too small to tune on, and takes what was chosen in the first setting.
    rows += [
        {**row, "setting": {**row["setting"], "dataset": "mnist-sample", "variant": variant}, "trials": []}
        for variant, row in product(sizes.mnist_variants, rows[: len(METHODS)])
        if row["label"] in _MAIN
    ]
    rows = [one for _, group in groupby(rows, lambda row: row["setting"]) for one in _with_controls(list(group))]
    seeds = range(sizes.seeds * seed, sizes.seeds * (seed + 1))
    curves = iter(perform([(row, {**row["chosen"], "seed": one}) for row in rows for one in seeds]))
    return [{**row, "runs": [{"seed": one, **next(curves)} for one in seeds]} for row in rows]
