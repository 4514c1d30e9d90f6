import copy
import json
import pickle

import gymnasium as gym
import numpy as np
import pytest
from envs.aoi.reference import observation_of
from hypothesis import given
from hypothesis import strategies as st
from pettingzoo.utils import parallel_to_aec
from scipy.stats import rankdata
from stable_baselines3.common.env_util import make_vec_env as make_dummy_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

from pace_algos import NIS, evaluate, make_vec_env
from pace_algos.baselines.aoi import MAMP, MARP, RRP, RandomOrder, RoundRobin
from pace_algos.families.aoi import schedulers
from pace_algos.nis.ranking import to_priorities
from pace_envs import aoi
from pace_envs.aoi import Settings
from pace_envs.aoi.envs import AoIEnv

ID = "MEC-AoI-v0"


def measure(policy, settings, **plan):
    return evaluate(
        policy, ID, env_kwargs=settings.keywords(), **{"episodes": 4, "warmup": 2000, "steps": 5000, **plan}
    )


def run(policy, env, steps):
    observation, _ = env.reset(seed=0)
    observations = []
    for _ in range(steps):
        observation, *_ = env.step(policy.predict(observation)[0])
        observations.append(observation)
    return np.array(observations)


@given(st.sampled_from([1, 2, 7, 50, 400]), st.integers(0, 2**31))
def test_priorities_are_shared_ranks(pairs, seed):
    generator = np.random.default_rng(seed)
    scores = generator.choice([-np.inf, -1, 0, np.inf, 1e18, *generator.random(20)], (3, pairs))
    expected = np.where(scores < 0, -1, rankdata(scores, "max", axis=1) / pairs)
    np.testing.assert_array_equal(to_priorities(scores), expected.astype(np.float32))


@pytest.mark.parametrize("levels", [(3, 3), (900, 40), (40, 10**9)])
def test_long_rows_rank_alike_whether_few_or_most_scores_differ(levels):
    generator = np.random.default_rng(0)
    scores = np.array([generator.integers(-most // 3, most, 5000) / 7 for most in levels])
    scores[:, :4] = np.inf, -np.inf, 0.0, -0.0
    ranks = np.array([np.searchsorted(np.sort(row), row, side="right") for row in scores])
    np.testing.assert_array_equal(to_priorities(scores), np.where(scores >= 0, ranks / 5000, -1).astype(np.float32))


def test_a_users_indices_do_not_depend_on_who_else_is_in_the_batch():
    env = gym.make(ID, num_slots=(12, 8), preemptive=True)
    scheduler = NIS(env)
    observations = run(scheduler, env, 300)
    forwards = scheduler.indices(observations)
    np.testing.assert_array_equal(forwards, [scheduler.indices(one) for one in observations])
    np.testing.assert_array_equal(forwards, scheduler.indices(observations[::-1])[::-1])


@pytest.mark.parametrize(
    ("reset", "slots", "known"),
    [
        ("one", 20, {"NIS": 32.25, "RRP": 33.25, "MAMP": 33.06, "Round robin": 35.87, "Random": 43.50}),
        ("elapsed", 10, {"NIS": 94.89, "RRP": 96.98, "MARP": 113.03, "Round robin": 113.09, "Random": 149.75}),
    ],
)
@pytest.mark.parametrize("preemptive", [False, True])
def test_known_mean_ages(reset, slots, known, preemptive):
    settings = Settings(num_slots=slots, age_reset=reset, preemptive=preemptive)
    printed = {"one": (40.85, 40.60), "elapsed": (108.96, 114.12)}[reset][preemptive]
    everyone = schedulers(settings)
    for name, age in {**known, f"PACE eq. {12 + preemptive}": printed}.items():
        tolerance = 0.025 if name == "Random" else 0.007
        assert measure(everyone[name], settings).mean_age.mean == pytest.approx(age, rel=tolerance), name


@pytest.mark.parametrize("reset", ["one", "elapsed"])
@pytest.mark.parametrize("preemptive", [False, True])
def test_two_server_types_come_close_to_the_bound(reset, preemptive):
    settings = Settings(num_slots=(12, 8), age_reset=reset, preemptive=preemptive)
    assert 0.005 < measure(NIS(settings), settings, episodes=8).gap.mean < 0.02


def test_safeguards_keep_users_off_types_that_do_not_suit_them():
    groups = [(25, 10, (0.055, 0.058, 0.367)), (28, 20, (0.162, 0.207, 0.242))]
    settings = Settings(groups=groups, num_slots=(9, 5, 4), preemptive=True)
    assert measure(NIS(settings), settings).gap.mean < 0.03
    assert measure(NIS(settings, safeguards=False), settings).gap.mean > 0.05


def test_users_torn_between_types_leave_the_dearer_one_to_those_who_need_it():
    groups = [(38, 1, (0.058, 0.197)), (69, 50, (0.253, 0.977))]
    settings = Settings(groups=groups, num_slots=(51, 37), preemptive=True)
    assert abs(measure(NIS(settings), settings).gap.mean) < 0.005
    assert measure(NIS(settings, safeguards=False), settings).gap.mean > 0.012


def test_known_mean_ages_with_two_server_types():
    settings = Settings(num_slots=(12, 8))
    assert measure(NIS(settings, safeguards=False), settings).mean_age.mean == pytest.approx(31.04, rel=0.005)
    assert measure(MAMP(settings), settings).mean_age.mean == pytest.approx(31.90, rel=0.007)
    assert measure(RRP(settings, 0), settings).gap.mean < 0.05


def test_the_nested_index_by_hand():
    """With slots to spare, prices are 0 and the gain is that of the fast type: (2 + 1)/2."""
    scheduler = NIS(Settings(groups=[(1, 2, (0.5, 1))], num_slots=(2, 2)), safeguards=False)
    # At age 1, Q is 3(1 − 1.5) + (9 + 2 − 3)/2 = 2.5 on the slow type and 2(1 − 1.5) + 1 = 0 on the fast one.
    # The fast type's own index is 2·3/4 = 1.5, and the slow type takes over at the price 2.5/2.
    assert scheduler.indices(observation_of([1], [0], [0])) == pytest.approx([0, 1.25], abs=1e-6)
    assert scheduler.indices(observation_of([2], [1], [1])).tolist() == [np.inf, -np.inf]


def test_a_slot_stays_empty_where_waiting_is_better():
    settings = Settings(groups=[(50, 1, 0.1)], num_slots=50, age_reset="elapsed")
    ours = measure(NIS(settings), settings)
    assert abs(ours.gap.mean) < 0.01
    assert ours.slot_use < 0.9
    assert measure(MAMP(settings), settings).gap.mean > 0.04


@pytest.mark.parametrize("slots", [10, (12, 8)])
def test_idle_indices_ignore_preemption_where_no_task_goes_stale(slots):
    regimes = [NIS(Settings(num_slots=slots, age_reset="elapsed", preemptive=flag)) for flag in (False, True)]
    observation = observation_of([70] * 50, servers=[0] * 50 * (slots != 10))
    last_two_groups = [scheduler.indices(observation).reshape(50, -1)[25:] for scheduler in regimes]
    np.testing.assert_allclose(*last_two_groups, rtol=0.01)


def test_stale_tasks_are_dropped():
    keywords = {"groups": [(30, 2, 0.1), (30, 6, 0.6)], "num_slots": 20, "age_reset": "elapsed"}
    settings = Settings(preemptive=True, **keywords)
    result = measure(NIS(settings), settings)
    assert abs(result.gap.mean) < 0.02
    assert result.mean_age.mean < 0.95 * measure(NIS(Settings(**keywords)), Settings(**keywords)).lower_bound


@pytest.mark.parametrize("long_tasks", [[(45, 40, 1)], [(15, 40, 1), (15, 41, 1), (15, 40, 0.9)]])
def test_pacing_breaks_up_bunched_tasks(long_tasks):
    settings = Settings(groups=[*long_tasks, (10, 2, 0.9)], num_slots=25)
    assert measure(NIS(settings), settings).gap.mean < 0.006
    assert measure(NIS(settings, safeguards=False), settings).gap.mean > 0.02


def test_pacing_leaves_the_default_instance_alone():
    np.testing.assert_array_equal(run(NIS(ID), gym.make(ID), 300), run(NIS(ID, safeguards=False), gym.make(ID), 300))


@pytest.mark.parametrize("age", [5_000_000, 999_999_000])
@pytest.mark.parametrize("reset", ["one", "elapsed"])
@pytest.mark.parametrize("preemptive", [False, True])
def test_huge_ages_keep_their_order(age, reset, preemptive):
    env = gym.make(ID, groups=[(100, 8, 0.6)], age_reset=reset, preemptive=preemptive)
    offsets = np.random.default_rng(0).permutation(100)
    observation, _ = env.reset(seed=0, options={"age": age + offsets})
    scheduler = NIS(env)
    action, _ = scheduler.predict(observation)
    np.testing.assert_allclose(action, (offsets + 1) / 100, rtol=1e-6)
    observation, *_ = env.step(action)
    np.testing.assert_array_equal(scheduler.predict(observation)[0] > 0.805, offsets >= 80)


def test_huge_ages_rank_exactly_across_groups():
    """W is x(x + 1)/2m with x = h − 1 + m, so here m = 1 and m = 4 cross between two neighbouring ages."""
    scheduler = NIS(Settings(groups=[(1, 1, 1), (2, 4, 1)]))
    action, _ = scheduler.predict(observation_of([30_000_000, 59_999_997, 59_999_998]))
    assert action.argsort().tolist() == [1, 0, 2]


@pytest.mark.parametrize("keywords", [{}, {"num_slots": (12, 8), "preemptive": True, "age_reset": "elapsed"}])
def test_a_batch_equals_its_rows(keywords):
    env = gym.make(ID, **keywords)
    scheduler = NIS(env)
    observations = run(scheduler, env, 120)
    actions, _ = scheduler.predict(observations)
    np.testing.assert_array_equal(actions, [scheduler.predict(row)[0] for row in observations])
    np.testing.assert_array_equal(scheduler.indices(observations), [scheduler.indices(row) for row in observations])
    np.testing.assert_array_equal(actions, scheduler.predict(observations.astype(np.float32))[0])
    assert all(action in env.action_space for action in actions)


def test_sb3_evaluates_nis():
    venv = make_vec_env(ID, n_envs=50, seed=0)
    mean_return, _ = evaluate_policy(NIS(venv), venv, n_eval_episodes=50)
    assert -mean_return / 1000 == pytest.approx(31.94, abs=0.1)


def test_every_kind_of_environment_gives_its_settings():
    kinds = [
        gym.make(ID, num_slots=3),
        gym.make_vec(ID, 2, num_slots=3),
        gym.make_vec(ID, 2, "sync", num_slots=3),
        gym.wrappers.vector.RecordEpisodeStatistics(gym.make_vec(ID, 2, num_slots=3)),
        VecNormalize(make_vec_env(ID, 2, num_slots=3), norm_obs=False),
        make_dummy_vec_env(ID, 2, env_kwargs={"num_slots": 3}),
        aoi.parallel_env(num_slots=3),
        parallel_to_aec(aoi.parallel_env(num_slots=3)),
    ]
    assert {NIS(env).settings for env in kinds} == {Settings(num_slots=3)}
    for other in ("CartPole-v1", make_vec_env("CartPole-v1"), None):
        with pytest.raises(ValueError, match="Expected MEC-AoI-v0"):
            NIS(other)
    with pytest.raises(ValueError, match="different settings"):
        NIS(gym.vector.SyncVectorEnv([lambda: gym.make(ID), lambda: gym.make(ID, num_slots=3)]))


class OwnSite(AoIEnv):
    def __init__(self):
        super().__init__(num_slots=3)
        self.settings = {"name": "mine"}


class OwnWrapper(gym.Wrapper):
    settings = "mine"


@pytest.mark.parametrize(
    "batch",
    [
        lambda makers: makers[0](),
        DummyVecEnv,
        gym.vector.SyncVectorEnv,
        lambda makers: VecNormalize(SubprocVecEnv(makers, "fork"), norm_obs=False),
        lambda makers: gym.vector.AsyncVectorEnv(makers, context="fork"),
    ],
)
def test_settings_are_found_beneath_a_users_classes_and_asking_ends_no_worker(batch):
    own, other = batch([lambda: OwnWrapper(OwnSite())] * 2), batch([lambda: gym.make("CartPole-v1")])
    assert NIS(own).settings == Settings(num_slots=3)
    with pytest.raises(ValueError, match="Expected MEC-AoI-v0"):
        NIS(other)
    for env in own, other:
        env.reset()
        env.close()


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        (np.ones(5), "shape"),
        (observation_of([np.nan, 2]), "NaN or normalised"),
        (observation_of([np.inf, 2]), "NaN or normalised"),
        (observation_of([2.5, 2]), "NaN or normalised"),
        (observation_of([2, 2], [2, 0]), "NaN or normalised"),
        (np.array([-900, np.log(2), 0, 0]), "NaN or normalised"),
        (np.zeros(4), "NaN or normalised"),
    ],
)
def test_a_foreign_observation_is_refused(observation, message):
    with pytest.raises(ValueError, match=message):
        NIS(Settings(groups=[(2, 2, 0.5)])).predict(observation)


@pytest.mark.parametrize("shape", [(1, 4), (1, 150), (100,)])
@pytest.mark.parametrize("method", ["act", "states"])
def test_a_batch_of_another_instance_never_reaches_compiled_code(method, shape):
    with pytest.raises(ValueError, match=r"shape \(100,\)"):
        getattr(NIS(ID), method)(np.zeros(shape))


@pytest.mark.parametrize("options", [{"safeguards": False}, {"index": "eq12", "discount": 0.5}])
def test_saving_and_copying_keep_the_actions(options, tmp_path):
    env = gym.make(ID, num_slots=(3, 2), preemptive=True)
    scheduler = NIS(env, **options)
    scheduler.save(tmp_path / "nis")
    expected = run(scheduler, env, 200)
    for twin in (NIS.load(tmp_path / "nis.json"), copy.deepcopy(scheduler), pickle.loads(pickle.dumps(scheduler))):
        np.testing.assert_array_equal(run(twin, env, 200), expected)
    assert NIS.load(tmp_path / "nis", ID).settings == Settings()


@pytest.mark.parametrize("name", ["notes", "notes.json"])
def test_saving_replaces_a_file_only_when_asked(tmp_path, name):
    (tmp_path / "notes.json").write_text("my notes")
    with pytest.raises(FileExistsError, match=r"notes\.json"):
        NIS(ID).save(tmp_path / name)
    assert (tmp_path / "notes.json").read_text() == "my notes"
    NIS(ID, index="eq12").save(tmp_path / name, overwrite=True)
    assert NIS.load(tmp_path / name).index == "eq12"


def test_a_damaged_file_is_named(tmp_path):
    file = tmp_path / "nis.json"
    file.write_text(json.dumps({"format_version": 1, "scheduler": [], "env_kwargs": {}}))
    with pytest.raises(ValueError, match=r"nis\.json is damaged"):
        NIS.load(file)


def test_marp_counts_progress():
    settings, observation = Settings(groups=[(2, 5, 0.5)]), observation_of([10, 7], [0, 2])
    assert MAMP(settings).predict(observation)[0].tolist() == [1, 0.5]
    assert MARP(settings).predict(observation)[0].tolist() == [0.5, 1]


def test_round_robin_takes_turns_and_restarts_with_the_episode():
    env = gym.make(ID, groups=[(5, 1, 1)], num_slots=2)
    rule = RoundRobin(env)
    for _ in range(2):
        served = [np.flatnonzero(row[:5] < 1).tolist() for row in run(rule, env, 4)]
        assert served == [[0, 1], [2, 3], [0, 4], [1, 2]]


@pytest.mark.parametrize("rule", [RandomOrder, RRP])
def test_random_rules_keep_tasks_and_their_own_generator(rule):
    env = gym.make(ID, groups=[(8, 5, (1, 1))], num_slots=(2, 1), preemptive=True)
    before = pickle.dumps(np.random.get_state())
    observations = run(rule(env, seed=1), env, 60)
    progress = np.rint(np.expm1(observations[:, 8:16]))
    assert progress.max() == 4
    assert (progress[1:] == (progress[:-1] + 1) % 5)[progress[:-1] > 0].all()
    np.testing.assert_array_equal(observations, run(rule(env, seed=1), env, 60))
    assert not np.array_equal(observations, run(rule(env, seed=2), env, 60))
    assert pickle.dumps(np.random.get_state()) == before
