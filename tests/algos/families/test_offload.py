import itertools

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from sb3_contrib import MaskablePPO
from stable_baselines3.common.vec_env import VecNormalize

from pace_algos import Greedy, SingleTier, compare, evaluate, load_pretrained, lowest_energy, make_vec_env
from pace_algos.families.offload.episodes import Episodes
from pace_algos.families.offload.scores import OffloadResult
from pace_algos.jobs.operating_point import LatencyOutOfReach
from pace_algos.seeds import evaluation_seed
from pace_envs import offload
from pace_envs.offload import task_records

MO = "MEC-Offload-MO-v0"


def episodes_with(weights, latency, energy):
    latency, energy = np.array(latency, dtype=float), np.array(energy, dtype=float)
    return Episodes(np.broadcast_to(np.array(weights)[:, None], latency.shape), latency, energy)


def test_scores_by_hand():
    ours = episodes_with([0.0, 0.5, 1.0], [[4, 4], [5, 5], [1, 3]], [[1, 1], [2, 2], [2, 2]])
    greedy = episodes_with([0.0, 0.5, 1.0], [[4, 4], [5, 5], [4, 4]], [[2, 2], [2, 2], [2, 2]])
    result = OffloadResult(ours, greedy, seed=0)
    assert [ratio.mean for ratio in result.cost_ratio_by_weight] == [0.5, 1, 0.5]
    assert result.cost_ratio.mean == pytest.approx(2 / 3)
    assert result.pareto_front.tolist() == [[2, 2], [4, 1]]
    assert result.hypervolume.mean == pytest.approx(2 * 0.5 + 4 * 1.5)


def test_intervals_cover_the_truth_about_95_times_in_100():
    generator, covered = np.random.default_rng(0), []
    for _ in range(1500):
        shared = generator.gamma(8, 1 / 8, (1, 40))
        latency = 1.8 * shared * generator.gamma(20, 1 / 20, (1, 40))
        result = OffloadResult(episodes_with([1.0], latency, shared), episodes_with([1.0], 2 * shared, shared), 0)
        truths = (result.cost_ratio, 0.9), (result.hypervolume, (8 - 1.8) * 1.5)
        covered.append([abs(found.mean - truth) <= found.half_width for found, truth in truths])
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.02)


def test_evaluation_agrees_with_a_plain_loop():
    env = gym.make(MO, num_edges=3, preference=0.4)
    policy, returns, latencies = SingleTier(env, "edge"), [], []
    for episode in range(5):
        seen, _ = env.reset(seed=evaluation_seed(2) + episode)
        for _ in range(100):
            seen, reward, *_ = env.step(policy.predict(seen)[0])
            returns.append(reward)
        latencies.extend(task_records(env).latency)
    result = evaluate(policy, env, episodes=5, seed=2)
    (row,) = result.by_weight
    assert result.episodes.cost.mean() == pytest.approx(-np.mean(returns))
    assert (row["mean_seconds"].mean, row["p95_seconds"]) == pytest.approx(
        (np.mean(latencies), np.percentile(latencies, 95))
    )
    assert row["tier_share"] == {"device": 0, "cloud": 0, "edge": 1}
    assert {"reference_point": [8, 2.5], "discount": 1, "weights": [0.4], "seed": 2}.items() <= result.method().items()


def test_any_kind_of_policy_enters_the_same_table():
    greedy = Greedy(MO)

    class Bare:
        def predict(self, observations):
            return greedy.act(observations)

    policies = {"function": lambda seen: greedy.predict(seen)[0], "object": Bare(), "$[b]cheat": lambda seen: 11}
    report = compare(policies, MO, episodes=3, env_kwargs={"num_tasks": 10})
    scores = report.data["policies"]
    assert [scores[name]["cost_ratio"].mean for name in ("function", "object")] == pytest.approx([1, 1])
    assert scores["$[b]cheat"]["invalid_actions"] == 11 * 3 * 10
    assert report.tables[0].rows[2][-1] == "330"
    assert [row[0] for row in report.tables[0].rows[:5]] == [*policies, "Priced greedy", "Greedy"]


def test_vector_reward_policies_get_the_preference_as_an_argument():
    vector_id = "MEC-Offload-Vector-v0"
    env = gym.make(vector_id)
    result = evaluate(lambda seen, w: Greedy(env, w[0]).predict(seen)[0], vector_id, episodes=2, weights=[0.125, 0.75])
    assert result.cost_ratio.mean == pytest.approx(1)


def test_maskable_ppo_is_given_its_masks():
    model = MaskablePPO("MultiInputPolicy", make_vec_env(MO, num_edges=1), seed=0)
    assert evaluate(model, model.env, episodes=3, deterministic=False).invalid_actions == 0


@pytest.mark.parametrize("servers", [2, 6, 10, 20])
def test_the_shipped_policy_beats_greedy(servers):
    env = gym.make(MO, num_edges=servers, max_edges=max(servers, 10), num_tasks=200)
    ratio = evaluate(load_pretrained(env), env, episodes=20).cost_ratio
    assert ratio.mean + ratio.half_width < 1


def test_the_shipped_constrained_policy_keeps_its_limit():
    env_id = "MEC-Offload-Constrained-v0"
    result = evaluate(load_pretrained(env_id), env_id, episodes=1000)
    assert result.within_limit
    assert -result.mean_return.mean / 100 < 2.05


@pytest.mark.parametrize("statistic", ["mean", "p95"])
def test_lowest_energy_picks_the_slowest_tier_that_is_fast_enough(statistic):
    # Each task takes 2 s on its device, 0.5 s at the edge and 0.25 s in the cloud.
    frame = pd.DataFrame({"time": 10.0 * np.arange(20), "size": 1e6})
    env = gym.make(MO, workload=frame, edges=[2e9], cloud_freq=4e9, local_freq=0.5e9, uplink_rate=1e15, cloud_delay=0)
    for bound, seconds, joules in [(3, 2, 1.25e-4), (1, 0.5, 2e-3), (0.3, 0.25, 8e-3)]:
        point = lowest_energy(env, bound, statistic, policy=Greedy(env), episodes=3)
        assert (point.seconds, point.joules) == pytest.approx((seconds, joules), rel=1e-4)
    with pytest.raises(LatencyOutOfReach, match=r"under 0.2 s .* lowest is 0.25 s"):
        lowest_energy(env, 0.2, statistic, policy=Greedy(env), episodes=3)


def test_the_chosen_preference_holds_on_other_episodes():
    env = gym.make(MO, num_edges=6, num_tasks=100)
    point = lowest_energy(env, 60, "p95", episodes=60)
    (row,) = evaluate(load_pretrained(env), env, episodes=300, seed=1, weights=[point.preference]).by_weight
    assert 45 < row["p95_seconds"] < 60


def test_a_workload_is_evaluated_whole_unless_num_tasks_is_set():
    # Each task takes 2 s and one arrives every second, so task i ends at 2 (i + 1) and takes i + 2.
    frame = pd.DataFrame({"time": np.arange(300.0), "size": 1e6, "user": 0})
    env = gym.make(MO, workload=frame, local_freq=0.5e9, discipline="fifo")
    options = {"episodes": 2, "weights": [1.0]}
    whole, piece = (
        evaluate(SingleTier(env, "device"), env, **options, env_kwargs=more) for more in ({}, {"num_tasks": 10})
    )
    assert (whole.episodes.seconds.mean(), piece.episodes.seconds.mean()) == pytest.approx((151.5, 6.5))
    with pytest.raises(LatencyOutOfReach, match=r"151\.5 s"):
        lowest_energy(env, 100, policy=SingleTier(env, "device"), episodes=2)


def test_a_function_with_state_sees_one_episode_after_another():
    seen = []
    evaluate(lambda one: seen.append(one["context"][3]) or 0, MO, episodes=4, weights=[1.0])
    # The devices' share of capacity tells one episode from another.
    assert [len(list(run)) for _, run in itertools.groupby(seen)] == [100] * 4


def test_a_model_is_evaluated_through_its_normaliser():
    venv = VecNormalize(make_vec_env(MO, 8, seed=0), norm_obs_keys=["observation"])
    model = MaskablePPO("MultiInputPolicy", venv, n_steps=8, seed=0).learn(64)

    def by_hand(seen, normalize=venv.normalize_obs):
        return model.predict(normalize(seen), action_masks=seen["action_mask"], deterministic=True)[0]

    options = {"episodes": 2, "weights": [0.5], "env_kwargs": {"num_tasks": 20}}
    cases = (by_hand, MO), (model, MO), (model.policy, venv), (lambda seen: by_hand(seen, dict), MO)
    expected, *found, raw = (evaluate(policy, env, **options).cost_ratio.mean for policy, env in cases)
    assert found == [expected] * 2 != [raw] * 2


def test_stochastic_evaluation_repeats_by_seed():
    turns = offload.env(num_tasks=20)
    policy = load_pretrained(turns)
    first, second = (evaluate(policy, turns, episodes=3, deterministic=False).cost_ratio for _ in range(2))
    assert first == second != evaluate(policy, turns, episodes=3).cost_ratio


def test_lowest_energy_holds_in_the_long_run_and_refuses_queues_that_grow():
    # All on the one device is M/M/1 at a utilisation of 0.9 with 1 s of work: 10 s, but 100 tasks average about 5.
    site = {
        "num_users": 1,
        "num_edges": 1,
        "mean_task_bits": 5e5,
        "local_freq": 0.5e9,
        "histogram_bins": 1,
        "max_edges": 1,
    }
    env = gym.make(MO, arrival_rate=0.9, **site)
    policy = SingleTier(env, "device")
    assert lowest_energy(env, 15, policy=policy, episodes=20).seconds == pytest.approx(10, rel=0.2)
    with pytest.raises(LatencyOutOfReach):
        lowest_energy(env, 7, policy=policy, episodes=20)
    with pytest.raises(ValueError, match="num_tasks=4000"):
        lowest_energy(gym.Wrapper(env), 7, policy=policy)
    with pytest.raises(LatencyOutOfReach, match="keeps growing"):
        lowest_energy(gym.make(MO, arrival_rate=1.3, **site), 1e6, policy=policy, episodes=3)
