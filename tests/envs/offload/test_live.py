import dataclasses
import pickle

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from envs.offload.reference_queues import run_cpu

from pace_envs.offload import LiveSite, Target, live_observation, observation_parts, task_records

SITE = LiveSite(tasks_per_second=0.5, mean_cycles=4e9, mean_bits=2e6, device_capacity=2e9, kappa=1e-28, tx_power=0.8)
MEASURED = {
    "cycles": 2e9,
    "bits": 4e6,
    "device": Target(1e9),
    "cloud": Target(4e9, [0.5e9, 6e9], rate=2e6),
    "edges": [Target(2e9, np.array([1e12]), rate=8e6)],
    "preference": 0.25,
}
_sizes = np.random.default_rng(0).gamma(2, 4e6, 60) * (np.arange(60) % 7 > 0)
RECORDED = pd.DataFrame({"time": np.arange(60) // 2 * 1.5, "size": _sizes, "cycles": _sizes[::-1] * 900})


def test_a_hand_worked_observation():
    seen = live_observation(SITE, **MEASURED)
    assert gym.make("MEC-Offload-MO-v0").observation_space.contains(seen)
    parts = observation_parts(seen)  # T0 is 2 s and E0 is 1.6 J.
    assert parts.mask.tolist() == [True] * 3 + [False] * 9
    assert (parts.task_cycles, parts.task_bits) == pytest.approx((0.5, 2))
    assert (parts.preference, parts.load, parts.device_share) == pytest.approx((0.25, 1 / 3, 0.25))
    assert parts.transit[:3] * 2 == pytest.approx([0, 2.1, 0.5])
    assert parts.latency[:3] * 2 == pytest.approx([2, 2.1 + (2 + 2 * 2.5) / 4, 0.5 + (2 + 2 * 2) / 2])
    assert parts.energy[:3] * 1.6 == pytest.approx([0.2, 1.6 + 3.2, 0.4 + 0.8])
    assert parts.backlog[:3] == pytest.approx([0, 6.5 / 4, 250])
    assert np.argwhere(parts.histogram).tolist() == [[1, 0], [1, 6], [2, 15]]


def measure(env):
    """What a scheduler would know as the next task arrives. The queues come from the reference simulator."""
    simulator, placed = env.unwrapped.simulator, task_records(env)
    task, site, cpus = simulator.waiting_task(0), simulator.state.sites[0], simulator.state.cpus[0]
    targets = []
    for action in range(2 + site["num_edges"]):
        cpu = cpus[action - 1 if action else simulator.targets - 1 + task["user"]]
        there = (placed.target == action) & ((placed.user == task["user"]) | (action > 0))
        tasks = list(zip((placed.arrival + placed.transit)[there], placed.cycles[there], strict=True))
        done, left = run_cpu(tasks, cpu["freq"], simulator.settings.discipline, until=task["arrival"])
        upload = cpu["transit"] - site["cloud_delay"] * (action == 1)
        rate = None if action == 0 else task["bits"] / upload if task["bits"] else 1.0
        targets.append(Target(cpu["freq"], [rest for rest, end in zip(left, done, strict=True) if end is None], rate))
    device, cloud, *edges = targets
    return {"cycles": task["cycles"], "bits": task["bits"], "device": device, "cloud": cloud, "edges": edges}


@pytest.mark.parametrize(
    ("env_id", "settings", "shared"),
    [
        ("MEC-Offload-MO-v0", {}, {}),
        ("MEC-Offload-Constrained-v0", {"bandwidth": 1e5}, {}),
        ("MEC-Offload-MO-v0", {"num_edges": 0, "load": 3}, {"discipline": "fifo", "kappa": 1e-27, "cloud_delay": 2}),
        ("MEC-Offload-MO-v0", {"num_edges": 20}, {"max_edges": 20, "histogram_bins": 5, "histogram_width": 0.7}),
        ("MEC-Offload-MO-v0", {"workload": RECORDED, "uplink_rate": 1e7}, {"tx_power": 0.2}),
    ],
)
def test_measurements_give_the_simulators_observation_along_an_episode(env_id, settings, shared):
    env = gym.make(env_id, num_tasks=60, **settings, **shared)
    expected, _ = env.reset(seed=3)
    simulator, generator = env.unwrapped.simulator, np.random.default_rng(0)
    drawn = simulator.state.sites[0]
    site = LiveSite(
        tasks_per_second=59 / 43.5 if "workload" in settings else 1.0,
        mean_cycles=drawn["mean_cycles"],
        mean_bits=drawn["mean_bits"],
        device_capacity=simulator.state.cpus["freq"][0, -10:].sum(),
        **shared,
    )
    longest = 0
    for _ in range(60):
        seen = live_observation(site, **measure(env), preference=drawn["preference"])
        assert env.observation_space.contains(seen)
        for key, values in expected.items():
            np.testing.assert_allclose(seen[key], values, rtol=1e-6, atol=1e-9, err_msg=key)
        longest = max(longest, observation_parts(seen).histogram.max())
        expected, *_ = env.step(generator.integers(expected["action_mask"].sum()))
    assert longest > 1


def test_a_site_can_be_updated_and_sent_to_another_process():
    busier = pickle.loads(pickle.dumps(dataclasses.replace(SITE, tasks_per_second=1.5)))
    assert observation_parts(live_observation(busier, **MEASURED)).load == pytest.approx(1)
    assert observation_parts(live_observation(SITE, **MEASURED)).load == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cycles": np.nan}, "cycles must be"),
        ({"bits": -1}, "bits must be"),
        ({"preference": None}, "preference must be"),
        ({"preference": 7}, "preference must be"),
        ({"device": Target(0)}, "device.freq"),
        ({"device": Target(1e9, [], 1e6)}, "device takes no rate"),
        ({"device": 1e9}, "device must be a Target"),
        ({"cloud": Target(4e9)}, "cloud.rate"),
        ({"cloud": Target(4e9, 3, 1e6)}, "cloud.queued must list"),
        ({"cloud": Target(4e9, [[1e9]], 1e6)}, "cloud.queued must list"),
        ({"edges": [Target(2e9, [], 1e6), Target(2e9, [], 0)]}, r"edges\[1\].rate"),
        ({"edges": [Target(2e9, [1, -1], 1e6)]}, r"edges\[0\].queued\[1\]"),
        ({"edges": [Target(2e9, [np.nan], 1e6)]}, r"edges\[0\].queued\[0\]"),
        ({"edges": [Target(2e9, [None], 1e6)]}, r"edges\[0\].queued\[0\]"),
        ({"edges": [Target(2e9, [], 1e6)] * 11}, "max_edges is 10"),
    ],
)
def test_a_bad_measurement_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        live_observation(SITE, **MEASURED | change)


@pytest.mark.parametrize(
    "change",
    [{"mean_cycles": 0}, {"tasks_per_second": np.inf}, {"discipline": "lifo"}, {"cloud_delay": (0, 1)}, {"kappa": -1}],
)
def test_a_bad_site_is_named(change):
    with pytest.raises(ValueError, match=next(iter(change))):
        dataclasses.replace(SITE, **change)
