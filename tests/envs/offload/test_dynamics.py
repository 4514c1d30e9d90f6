import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from envs.offload.reference_queues import run_cpu, run_site
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pace_algos import Greedy, evaluate
from pace_envs.offload import observation_parts, task_records
from pace_envs.offload.logarithm import log1p
from pace_envs.offload.observation import BACKLOG, HISTOGRAM, QUEUE_LENGTH
from pace_envs.offload.state import LONG_QUEUE

MO, CONSTRAINED = "MEC-Offload-MO-v0", "MEC-Offload-Constrained-v0"


def scripted(tasks, env_id=MO, long_queue=LONG_QUEUE, **settings):
    """An environment that replays (time, bits, cycles) rows, by default on 1 Hz CPUs and 1 bit/s links."""
    frame = pd.DataFrame(tasks, columns=["time", "size", "cycles", "user"][: len(tasks[0])])
    site = {"edges": [1.0], "cloud_freq": 1.0, "local_freq": 1.0, "uplink_rate": 1.0, "cloud_delay": 0.0}
    env = gym.make(env_id, workload=frame, num_tasks=None, **{**site, **settings})
    env.unwrapped.simulator.state.config["long_queue"] = long_queue
    return env, env.reset(seed=0)[0]


def test_a_task_that_overtakes_an_upload_pays_for_the_delay_it_causes():
    env, _ = scripted([(0, 3, 1), (1, 1, 4)], discipline="fifo")
    assert [env.step(2)[4]["added_latency"] for _ in range(2)] == [4, 5 + 3]
    assert task_records(env).latency.tolist() == [7, 5]


def test_processor_sharing_by_hand():
    # A runs alone for 1 s, shares for 2 s until B ends, and then needs 2 s more.
    env, _ = scripted([(0, 0, 4), (1, 0, 1)])
    assert [env.step(2)[4]["added_latency"] for _ in range(2)] == [4, 2 + 1]
    assert task_records(env).completion.tolist() == [5, 3]


@pytest.mark.parametrize(
    ("action", "seconds", "joules"),
    [(0, 16.0, 1e-3), (1, 0.08 + 0.1 + 2, 8e-4 + 0.064), (2, 0.08 + 4, 8e-4 + 0.016), (3, 0.08 + 2, 8e-4 + 0.064)],
)
def test_one_megabyte_in_si_units(action, seconds, joules):
    site = {"edges": [2e9, 4e9], "cloud_freq": 4e9, "local_freq": 0.5e9, "uplink_rate": 1e8, "cloud_delay": 0.1}
    env, _ = scripted([(0, 8e6, 8e9)], preference=0.25, **site)
    _, reward, _, truncated, info = env.step(action)
    assert (info["added_latency"], info["energy"]) == pytest.approx((seconds, joules))
    assert reward == pytest.approx(-(0.25 * seconds / 4 + 0.75 * joules / 0.016))
    assert truncated


scenarios = st.lists(
    st.tuples(
        st.sampled_from([0, 0, 0.25, 1, 3.7]),
        st.sampled_from([0, 0.5, 2, 9.1]),
        st.sampled_from([0, 0.3, 1, 1, 6.5]),
        st.integers(0, 1),
        st.integers(0, 3),
    ),
    min_size=1,
    max_size=25,
).filter(lambda rows: any(row[2] for row in rows))


@pytest.mark.parametrize("discipline", ["ps", "fifo"])
@pytest.mark.parametrize("long_queue", [0, 2, LONG_QUEUE])
@given(rows=scenarios, deadline=st.sampled_from([1.2345, 7.6543, 21.0987]))
def test_every_step_agrees_with_the_plain_simulator(discipline, long_queue, rows, deadline):
    gaps, bits, cycles, users, actions = zip(*rows, strict=True)
    times = np.cumsum(gaps) - gaps[0]
    freqs, tasks = [0.5, 3.0, 1.0, 2.0], list(zip(times, bits, cycles, users, strict=True))
    site = {"edges": freqs[2:], "cloud_freq": 3, "local_freq": 0.5, "cloud_delay": 0.5, "histogram_width": 0.2468}
    env, seen = scripted(tasks, CONSTRAINED, long_queue, discipline=discipline, deadline=deadline, **site)
    mean_cycles, placed, total, misses = np.mean(cycles), [], 0.0, 0
    for (time, size, work, user), action in zip(tasks, actions, strict=True):
        parts = observation_parts(seen)
        names, transits = [("device", user), 1, 2, 3], [0, size + 0.5, size, size]
        for target, (name, freq, transit) in enumerate(zip(names, freqs, transits, strict=True)):
            queue = [task[2:] for task in placed if task[0] == name]
            done, left = run_cpu(queue, freq, discipline, until=time + 1e-11)
            left = [rest for rest, end in zip(left, done, strict=True) if end is None]
            delay = sum(left) if discipline == "fifo" else 2 * sum(min(work, rest) for rest in left)
            assert parts.latency[target] * mean_cycles / 2e9 == pytest.approx(transit + (work + delay) / freq, rel=1e-5)
            assert parts.backlog[target] * mean_cycles == pytest.approx(sum(left), rel=1e-5, abs=1e-8)
            assert parts.histogram[target].sum() == parts.queue_length[target]
            # A task that ends at this very moment may fall on either side.
            just_ended = sum(end is not None and end > time - 1e-11 for end in done)
            assert len(left) <= parts.queue_length[target] <= len(left) + just_ended
            bins = np.minimum(np.array(left) / (0.2468 * mean_cycles), 15).astype(int)
            assert parts.histogram[target, 1:].tolist() == np.bincount(bins, minlength=16)[1:].tolist()
        placed.append((names[action], freqs[action], time + transits[action], work))
        completions = run_site(placed, discipline)
        seen, _, _, _, info = env.step(action)
        total, misses = total + info["added_latency"], misses + info["cost"]
        latencies, records = completions - times[: len(placed)], task_records(env)
        assert (total, misses) == pytest.approx((latencies.sum(), np.sum(latencies > deadline)), abs=1e-9)
        assert records.completion == pytest.approx(completions, abs=1e-9)
    assert (records.bits.tolist(), records.target.tolist()) == (list(bits), list(actions))


@pytest.mark.parametrize("discipline", ["ps", "fifo"])
def test_a_generated_episode_agrees_with_the_plain_simulator(discipline):
    freqs = [0.5e9, 4e9, 1.5e9, 2e9]
    site = {"edges": freqs[2:], "cloud_freq": 4e9, "local_freq": 0.5e9, "bandwidth": 3e4}
    env = gym.make(MO, num_tasks=400, discipline=discipline, **site)
    env.reset(seed=3)
    infos = [env.step(action)[4] for action in np.random.default_rng(0).integers(4, size=400)]
    tasks = task_records(env)
    freq = np.take(freqs, tasks.target)
    names = [(target, user * (target == 0)) for target, user in zip(tasks.target, tasks.user, strict=True)]
    completions = run_site(list(zip(names, freq, tasks.arrival + tasks.transit, tasks.cycles, strict=True)), discipline)
    assert tasks.transit.mean() > 10  # Many uploads overlap, at one arrival per second.
    assert sum(info["added_latency"] for info in infos) == pytest.approx(np.sum(completions - tasks.arrival))
    upload = tasks.transit - 0.1 * (tasks.target == 1)
    assert [info["energy"] for info in infos] == pytest.approx(0.01 * upload + 5e-31 * freq**2 * tasks.cycles)


@pytest.mark.parametrize("discipline", ["ps", "fifo"])
def test_mean_latency_matches_mg1_theory(discipline):
    generator, count, rate = np.random.default_rng(0), 20_000, 0.5
    works = generator.choice([0.5, 3.0], size=count, p=[0.8, 0.2])
    frame = pd.DataFrame({"time": generator.exponential(1 / rate, count).cumsum(), "size": 0, "cycles": works})
    env = gym.make(MO, workload=frame, num_tasks=None, edges=[1.0], discipline=discipline)
    env.reset(seed=0)
    latency = np.mean([env.step(2)[4]["added_latency"] for _ in range(count)])
    # The mean work is 1 and its second moment 2; processor sharing ignores the latter, Pollaczek-Khinchine does not.
    second_moment = 0.8 * 0.25 + 0.2 * 9
    expected = 1 / (1 - rate) if discipline == "ps" else 1 + rate * second_moment / (2 * (1 - rate))
    assert latency == pytest.approx(expected, rel=0.04)


def test_equal_tasks_wait_less_under_fifo_as_md1_theory_says():
    frame = pd.DataFrame({"time": np.random.default_rng(1).exponential(2, 20_000).cumsum(), "size": 0, "cycles": 1})
    for discipline, expected in [("fifo", 1.5), ("ps", 2.0)]:
        env = gym.make(MO, workload=frame, num_tasks=None, edges=[1.0], discipline=discipline)
        env.reset(seed=0)
        assert np.mean([env.step(2)[4]["added_latency"] for _ in frame.index]) == pytest.approx(expected, rel=0.04)


@pytest.mark.parametrize("discipline", ["ps", "fifo"])
def test_a_batch_of_fifty_thousand_ends_as_the_closed_form_says(discipline):
    count, deadline = 50_000, 30_000.5
    works = np.random.default_rng(0).permutation(np.repeat([0.5, 1.0, 1.5, 1.0], count // 4))
    env, _ = scripted([(0, 0, work) for work in works], CONSTRAINED, discipline=discipline, deadline=deadline)
    total = misses = 0
    for _ in range(count):
        seen, _, _, _, info = env.step(2)
        total, misses = total + info["added_latency"], misses + info["cost"]
    # Under processor sharing a task ends once every task has had the smaller of the two works.
    shared = {work: np.minimum(works, work).sum() for work in set(works)}
    expected = np.cumsum(works) if discipline == "fifo" else np.array([shared[work] for work in works])
    np.testing.assert_allclose(task_records(env).latency, expected, rtol=1e-12)
    assert (total, misses) == (pytest.approx(expected.sum(), rel=1e-12), np.sum(expected > deadline))
    assert observation_parts(seen).histogram[2, 2:7].tolist() == [count / 4, 0, count / 2, 0, count / 4]


def bursts(seed):
    """Tasks and actions that overload a device and a server twice, in batches, with a pause that drains both."""
    generator, count = np.random.default_rng(seed), 1400
    gaps = generator.exponential(0.2, count) * (generator.random(count) < 0.5)
    gaps[count // 2 - 80 : count // 2] = 12
    tasks = zip(gaps.cumsum(), generator.exponential(1, count), generator.pareto(2, count), [0] * count, strict=True)
    return list(tasks), generator.choice([0, 2], count)


@pytest.mark.parametrize("discipline", ["ps", "fifo"])
@pytest.mark.parametrize(("seed", "deadline"), [(0, 5), (1, 60), (2, 200)])
def test_long_queues_step_as_short_ones_do_and_end_as_in_the_plain_simulator(discipline, seed, deadline):
    tasks, actions = bursts(seed)
    env, without_trees = (
        scripted(tasks, CONSTRAINED, long_queue, discipline=discipline, deadline=deadline)[0]
        for long_queue in (LONG_QUEUE, len(tasks))
    )
    long_queues = [0]
    for action in actions:
        (seen, reward, _, _, info), expected = env.step(action), without_trees.step(action)
        np.testing.assert_allclose(seen["observation"], expected[0]["observation"], rtol=1e-6)
        assert (reward, info["cost"]) == (pytest.approx(expected[1], rel=1e-9), expected[4]["cost"])
        long_queues.append(env.unwrapped.simulator.state.cpus["is_long"].sum())
    assert np.diff(long_queues).clip(0).sum() >= 4  # Both trees were built, dropped and built again.
    records = task_records(env)
    placed = zip(actions, np.ones(len(tasks)), records.arrival + records.transit, records.cycles, strict=True)
    np.testing.assert_allclose(records.completion, run_site(list(placed), discipline), rtol=1e-11)


def test_looking_at_long_queues_changes_no_result():
    tasks, actions = bursts(3)
    tasks = [(*task[:3], index // 300 % 2) for index, task in enumerate(tasks)]
    watched, alone = (scripted(tasks, CONSTRAINED, long_queue=16, deadline=60)[0] for _ in range(2))
    for action, (*_, user) in zip(actions, [*tasks[1:], tasks[0]], strict=True):
        stepped = watched.step(action)
        np.testing.assert_equal(stepped, alone.step(action))
        task_records(watched)
        device, parts = watched.unwrapped.simulator.device_queues(0)[user], observation_parts(stepped[0])
        queue_rows = [QUEUE_LENGTH, BACKLOG, *range(HISTOGRAM, len(device))]
        np.testing.assert_allclose(device[queue_rows], parts.rows[queue_rows, 0], rtol=1e-6)


def test_histogram_counts_remaining_work_and_tasks_in_transit():
    # The mean is 4 cycles, so bins are 1 cycle wide. At time 1 the first has 1.5 left and the third is uploading.
    env, _ = scripted([(0, 0, 2.5), (0, 0, 9), (0, 5, 0.5), (1, 0, 4)], discipline="fifo", histogram_bins=4)
    seen = [env.step(2)[0] for _ in range(3)][-1]
    assert observation_parts(seen).histogram[2].tolist() == [1, 1, 0, 1]


def test_uploads_follow_shannon_under_rayleigh_fading():
    envs = gym.make_vec(MO, 50, num_edges=1, edge_distance=100)
    envs.reset(seed=0)
    for _ in range(100):
        envs.step(np.full(50, 2))
    rates = np.concatenate([(tasks := task_records(envs, index)).bits / tasks.transit for index in range(50)])
    # 10 dBm, less 90.5 dB of path loss at 100 m, over noise of -174 dBm/Hz in 16.6 MHz.
    mean_snr = 10 ** ((10 - 90.5 + 174) / 10) / 16.6e6
    fading = (2 ** (rates / 16.6e6) - 1) / mean_snr
    assert fading.min() == pytest.approx(0.01, rel=1e-4)
    assert stats.kstest(fading[fading > 0.0101] - 0.0101, "expon").pvalue > 0.01


@pytest.mark.parametrize("burstiness", [1, 3])
def test_generated_tasks_have_the_asked_rate_variation_and_load(burstiness):
    site = {"edges": [1e9, 3e9], "cloud_freq": 4e9, "num_users": 4, "arrival_rate": 0.5, "load": 0.25}
    env = gym.make(MO, num_tasks=40_000, burstiness=burstiness, local_freq=0.5e9, **site)
    parts = observation_parts(env.reset(seed=0)[0])
    for _ in range(40_000):
        env.step(1)
    tasks = task_records(env)
    gaps = np.diff(tasks.arrival)
    assert (gaps.mean(), gaps.std() / gaps.mean()) == pytest.approx((0.5, burstiness), rel=0.05)
    assert stats.kstest(tasks.cycles / 1e9, "expon").pvalue > 0.01
    assert np.bincount(tasks.user) == pytest.approx([10_000] * 4, rel=0.04)
    assert (parts.load, parts.device_share, parts.num_edges) == pytest.approx((0.25, 0.2, 2))


def test_mean_task_bits_gives_the_same_tasks_on_any_site_under_any_policy():
    episodes = []
    for servers, action in [(1, 0), (7, 5)]:
        env = gym.make(MO, num_edges=servers, mean_task_bits=1e6)
        env.reset(seed=4)
        for _ in range(100):
            env.step(action)
        tasks = task_records(env)
        episodes.append(np.stack([tasks.arrival, tasks.bits, tasks.user]))
    np.testing.assert_array_equal(*episodes)


def test_two_policies_meet_the_same_channels():
    transits = []
    for action in (0, 2):
        env = gym.make(MO, num_edges=3)
        env.reset(seed=1)
        transits.append([observation_parts(env.step(action)[0]).transit for _ in range(50)])
    np.testing.assert_array_equal(*transits)


def test_deadline_costs_sum_to_the_number_of_missed_deadlines():
    # The second task makes the first late, and pays for it.
    env, _ = scripted([(0, 0, 4), (1, 0, 1)], CONSTRAINED, deadline=4.5)
    assert [env.step(2)[4]["cost"] for _ in range(2)] == [0, 1]
    env = gym.make(CONSTRAINED, deadline=20)
    env.reset(seed=0)
    cost = sum(env.step(action % 8)[4]["cost"] for action in range(100))
    assert 0 < cost == np.sum(task_records(env).latency > 20)
    assert env.unwrapped.cost_limit is None


def test_the_three_ids_share_their_dynamics():
    ids = (MO, "MEC-Offload-Vector-v0", CONSTRAINED)
    scalar, vector, constrained = envs = [gym.make(env_id, num_edges=6) for env_id in ids]
    scalar.unwrapped.set_preference((0.3, 0.7))
    for env in envs:
        env.reset(seed=2)
    for action in np.arange(100) % 8:
        (seen, reward, *_), (flat, rewards, *_), (_, minus_latency, _, _, info) = (env.step(action) for env in envs)
        assert rewards @ [0.3, 0.7] == pytest.approx(reward, rel=1e-6)
        assert (minus_latency, -info["cost"]) == pytest.approx(tuple(rewards), rel=1e-6)
        assert flat.tolist() == [*seen["observation"], *seen["context"][1:], *seen["action_mask"]]
        assert Greedy(vector, preference=0.3).predict(flat)[0] == Greedy(scalar).predict(seen)[0]
    assert vector.unwrapped.reward_space.contains(rewards)
    assert constrained.unwrapped.cost_limit == 90


def test_greedy_matches_the_reference_values():
    result = evaluate(Greedy(MO), MO, episodes=600, env_kwargs={"num_edges": 6})
    latency, energy = result.points.T
    assert latency == pytest.approx([7.36, 3.87, 2.55, 2.12, 2.14, 2.03, 1.73, 1.57, 1.51, 1.43, 1.45], rel=0.015)
    assert energy == pytest.approx(
        [0.328, 0.523, 0.68, 0.846, 0.92, 1.052, 1.331, 1.504, 1.604, 1.837, 1.925], rel=0.015
    )
    assert (result.episodes.cost.mean(), result.hypervolume.mean) == pytest.approx((1.303, 12.15), rel=0.015)


@given(st.floats(0, 2.0**90, width=32, allow_subnormal=False))
def test_the_quick_logarithm_is_accurate(value):
    assert log1p(np.float32(value)) == pytest.approx(np.log1p(value), rel=4e-7, abs=1e-37)
