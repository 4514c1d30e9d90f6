"""Random sites and made-up logs, from ordinary to extreme, on which the shipped offloading policy learns."""

import numpy as np
import pandas as pd


def log_uniform(generator: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(generator.uniform(np.log(low), np.log(high))))


def made_up_log(generator: np.random.Generator, rows: int) -> pd.DataFrame:
    """With what real logs have: busy and quiet spells, batches, heavy tails, and a few users who send most tasks."""
    spell = np.cumsum(generator.random(rows) < 1 / log_uniform(generator, 20, 2000))
    gaps = generator.gamma(log_uniform(generator, 0.1, 2), size=rows)
    gaps *= generator.lognormal(0, generator.choice([0, 0.3, 0.6, 1, 2]), spell[-1] + 1)[spell]
    gaps *= generator.random(rows) >= generator.choice([0, 0, 0.5, 0.9])
    sizes = generator.lognormal(0, generator.choice([0.1, 0.6, 1, 1, 1.5, 2, 2.8]), rows)
    sizes *= generator.lognormal(0, generator.choice([0, 0, 0.7]), spell[-1] + 1)[spell]
    log = pd.DataFrame({"time": (gaps / gaps.mean()).cumsum() * log_uniform(generator, 0.02, 20), "size": 1e6 * sizes})
    if generator.random() < 0.4:
        shares = np.arange(1, round(log_uniform(generator, 2, 500)) + 1) ** -generator.uniform(0, 1.5)
        log["user"] = generator.choice(len(shares), rows, p=shares / shares.sum())
    return log


def random_site(generator: np.random.Generator) -> dict:
    """The default site, with each of its settings changed by some chance."""
    changes = {
        "num_edges": (0.6, lambda: round(log_uniform(generator, 1, 50 if generator.random() < 0.25 else 12))),
        "num_users": (0.25, lambda: round(log_uniform(generator, 1, 300))),
        "local_freq": (
            0.25,
            lambda: np.array([0.8, 1.2]) * log_uniform(generator, 1e6 if generator.random() < 0.3 else 1e8, 3e9),
        ),
        "edge_freq": (0.25, lambda: np.array([1, generator.uniform(1, 3)]) * log_uniform(generator, 0.7e9, 3e9)),
        "cloud_freq": (0.2, lambda: log_uniform(generator, 2e9, 2e10)),
        "uplink_rate": (0.3, lambda: log_uniform(generator, 5e5, 1e9)),
        "cloud_delay": (0.3, lambda: log_uniform(generator, 0.01, 20)),
        "discipline": (0.25, lambda: "fifo"),
    }
    site = {"num_edges": 6} | {name: draw() for name, (chance, draw) in changes.items() if generator.random() < chance}
    return {**site, "max_edges": site["num_edges"]}


def generated_tasks(generator: np.random.Generator) -> dict:
    load = log_uniform(generator, *((0.6, 1.6) if generator.random() < 0.5 else (0.1, 35)))
    return {"load": load, "burstiness": 1 if generator.random() < 0.6 else log_uniform(generator, 1, 13)}


def recorded_tasks(generator: np.random.Generator) -> dict:
    return {"workload": made_up_log(generator, 20_000), "load": log_uniform(generator, 0.4, 1.3)}
