"""The closed forms, the numerical solver and the bound, against each other and against known answers."""

import gymnasium as gym
import numpy as np
import pytest
from envs.aoi.reference import (
    discounted_values,
    observation_of,
    optimum_with_preemption,
    optimum_without_preemption,
)
from hypothesis import given
from hypothesis import strategies as st

from pace_algos import NIS, evaluate
from pace_algos.baselines.aoi import MAMP, RRP
from pace_algos.nis import bound, lower_bound, numerical_index, relax, solve_user
from pace_algos.nis.thresholds import age_and_use, best_responses
from pace_envs.aoi import Settings

ID = "MEC-AoI-v0"
RESETS = ["one", "elapsed"]


def index_of(tau, p, age, progress=0, **settings):
    scheduler = NIS(Settings(groups=[(1, tau, p)], **settings))
    return scheduler.indices(observation_of([age], [progress]))[0]


@pytest.mark.parametrize(
    ("tau", "p", "age", "one", "elapsed"),
    [(2, 0.8, 10, 30.5556, 24.4444), (8, 0.6, 30, 83.9615, 53.6538), (64, 0.1, 100, 203.1918, 69.1531)],
)
def test_known_indices(tau, p, age, one, elapsed):
    assert index_of(tau, p, age) == pytest.approx(one, abs=5e-5)
    assert index_of(tau, p, age, age_reset="elapsed") == pytest.approx(elapsed, abs=5e-5)


@given(st.integers(1, 12), st.floats(0.25, 1), st.integers(1, 30) | st.integers(200, 2000), st.sampled_from(RESETS))
def test_the_idle_index_solves_the_mdp(tau, p, age, reset):
    numerical = numerical_index(tau, p, age, age_reset=reset)
    assert max(index_of(tau, p, age, age_reset=reset), 0) == pytest.approx(numerical, rel=1e-6, abs=1e-6)


@given(st.integers(1, 10), st.floats(0.25, 1), st.integers(1, 25) | st.integers(200, 2000), st.integers(0, 12))
def test_the_preemptive_index_solves_the_mdp(tau, p, begun, progress):
    numerical = numerical_index(tau, p, begun + progress, progress, preemptive=True)
    assert index_of(tau, p, begun + progress, progress, preemptive=True) == pytest.approx(numerical, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize(
    ("tau", "p", "age", "progress", "tolerance"),
    [
        # Exact where no task gets stale enough to drop,
        (8, 0.6, 30, 0, 1e-7),
        (8, 0.6, 30, 3, 1e-7),
        (8, 0.6, 9, 1, 1e-6),
        (16, 0.5, 30, 14, 1e-7),
        (64, 0.1, 66, 1, 1e-6),
        (64, 0.1, 100, 10, 1e-7),
        (8, 0.6, 1000, 3, 1e-7),
        # and a little low where dropping one later can pay.
        (4, 0.7, 6, 2, 1e-3),
        (8, 0.6, 30, 9, 0.01),
        (2, 0.8, 12, 3, 0.05),
    ],
)
def test_the_preemptive_index_with_the_elapsed_reset(tau, p, age, progress, tolerance):
    variant = {"preemptive": True, "age_reset": "elapsed"}
    numerical = numerical_index(tau, p, age, progress, **variant)
    assert numerical * (1 - tolerance) <= index_of(tau, p, age, progress, **variant) <= numerical * (1 + 1e-7)


@pytest.mark.parametrize("reset", RESETS)
@pytest.mark.parametrize("preemptive", [False, True])
def test_the_discounted_solver_solves_equation_10(preemptive, reset):
    tau, p, discount, variant = 3, 0.4, 0.8, {"preemptive": preemptive, "age_reset": reset}
    for age, progress in [(9, 0), (9, 2)][: 1 + preemptive]:
        index = numerical_index(tau, p, age, progress, discount=discount, **variant)
        passive, active = discounted_values(tau, p, index, discount, preemptive, reset == "elapsed")
        assert index > 1
        assert passive[age, progress] == pytest.approx(active[age, progress], abs=1e-6)
    # A subsidy for waiting is a price for service, less that price at every step.
    youngest = tau if reset == "elapsed" else 1
    gain = index - (1 - discount) * np.maximum(passive, active)[youngest, 0]
    assert solve_user(tau, p, index, discount=discount, **variant).gain == pytest.approx(gain, rel=1e-7)


def test_the_discounted_index_approaches_the_average_cost_one():
    errors = [1 - numerical_index(2, 0.8, 10, discount=discount) / 30.5556 for discount in (0.99, 0.999)]
    assert 0 < errors[1] < errors[0] / 9


def test_the_printed_forms_are_not_the_index():
    assert index_of(2, 0.8, 10) == pytest.approx(30.5556, abs=1e-4)
    settings, observation = Settings(groups=[(1, 2, 0.8)]), observation_of([10])
    printed = [NIS(settings, index).indices(observation)[0] for index in ("eq12", "eq13")]
    assert printed == pytest.approx([10 * 0.8 * 0.96 / (1.6 + 0.2 * 0.0199), 10 * 0.8 / 1.198])
    assert numerical_index(2, 0.8, 10, discount=0.99) > 4 * max(printed)


@given(st.integers(1, 20), st.floats(0.1, 1), st.floats(0, 500), st.sampled_from(RESETS))
def test_a_threshold_policy_is_optimal_without_preemption(tau, p, price, reset):
    _, gain, _ = best_responses(np.array([tau]), np.array([[p]]), np.array([price]), reset == "elapsed").ravel()
    assert gain * (1 - 1e-7) <= solve_user(tau, p, price, age_reset=reset).gain <= gain * (1 + 1e-12)


@pytest.mark.parametrize(
    ("reset", "ages"),
    [
        ("one", [1.6944, 2.7834, 4.8974, 9.0588, 17.7799, 37.6164]),
        ("elapsed", [2.9444, 6.2120, 12.5641, 25.0588, 51.1133, 109.6164]),
    ],
)
def test_a_user_who_is_always_served(reset, ages):
    groups = Settings().groups
    closed = [age_and_use(1.0, float(tau), p[0], reset == "elapsed")[0] for _, tau, p in groups]
    assert closed == pytest.approx(ages, abs=5e-5)
    envs = gym.make_vec(
        ID, 4, groups=[(50, tau, p) for _, tau, p in groups], num_slots=300, age_reset=reset, horizon=9000
    )
    envs.reset(seed=0)
    everyone, total = np.ones(envs.action_space.shape), np.zeros((4, 300))
    for step in range(9000):
        total += envs.step(everyone)[4]["age"] * (step >= 1000)
    assert total.reshape(4, 6, 50).mean(axis=(0, 2)) / 8000 == pytest.approx(ages, rel=0.004)


@pytest.mark.parametrize(
    ("reset", "slots", "known"),
    [
        *zip(["one"] * 5, [2, 5, 10, 20, 40], [314.6015, 126.1708, 63.3897, 32.0529, 17.8343], strict=True),
        *zip(["elapsed"] * 5, [2, 5, 10, 20, 40], [346.0312, 157.5793, 94.7621, 63.3564, 49.2610], strict=True),
        ("one", (3, 2), 120.251),
        ("one", (12, 8), 30.478),
        ("elapsed", (3, 2), 149.663),
        ("elapsed", (12, 8), 59.826),
    ],
)
@pytest.mark.parametrize("preemptive", [False, True])
def test_known_bounds(reset, slots, known, preemptive):
    settings = Settings(num_slots=slots, age_reset=reset, preemptive=preemptive)
    assert lower_bound(settings) == pytest.approx(known, abs=5e-5 if settings.num_types == 1 else 5e-4)


def test_the_default_price_and_thresholds():
    assert relax(ID).prices == pytest.approx([78])
    assert RRP(ID).thresholds.ravel().tolist() == [18, 23, 29, 36, 40, 35]
    assert lower_bound(gym.make(ID, scale=7)) == lower_bound(ID)


@pytest.mark.parametrize(
    ("tau", "p", "prices", "preemptive", "reset"),
    [
        pytest.param(1, [0.2], [3], True, "elapsed", id="drop stale tasks"),
        pytest.param(1, [0.15, 0.9], [0.1, 9], True, "one", id="move to the fast type"),
        pytest.param(1, [0.2, 0.9], [0.0, 32], False, "elapsed", id="choose the type by age"),
    ],
)
def test_the_solvers_policy_beats_every_threshold_policy_in_the_simulator(tau, p, prices, preemptive, reset):
    """So a bound from threshold policies would be wrong here."""
    variant = {"preemptive": preemptive, "age_reset": reset}
    policy, types, users = solve_user(tau, p, prices, age=150, **variant), len(p), 2000
    env = gym.make(ID, groups=[(users, tau, p)], num_slots=[users] * types, **variant)
    reader, costs = MAMP(env), []
    observation, _ = env.reset(seed=0)
    for _ in range(500):
        age, progress, server = reader.states(observation[None])[:, 0].astype(int)
        asked = policy.actions[age, np.maximum(server - 1, 0), np.minimum(progress, policy.actions.shape[2] - 1)]
        observation, reward, *_ = env.step((asked[:, None] == np.arange(1, types + 1)).ravel() * 1.0)
        costs.append(np.append(0, prices)[asked].mean() - reward)
    assert np.mean(costs[100:]) == pytest.approx(policy.gain, rel=0.01)
    thresholds = best_responses(np.array([tau]), np.array([p]), np.array(prices), reset == "elapsed")[1].min()
    assert policy.gain < 0.95 * thresholds


@given(st.integers(0, 2**31), st.integers(1, 3), st.booleans(), st.sampled_from(RESETS))
def test_the_loose_gains_are_below_the_true_ones(seed, types, preemptive, reset):
    generator = np.random.default_rng(seed)
    tau, p, prices = int(generator.integers(1, 8)), generator.uniform(0.2, 1, types), generator.uniform(0, 60, types)
    variant = {"preemptive": preemptive, "age_reset": reset}
    loose, _ = bound._loose_responses(Settings(groups=[(1, tau, p)], num_slots=[1] * types, **variant), prices)
    assert loose[0] <= solve_user(tau, p, prices, **variant).gain + 1e-7


def test_an_instance_too_large_to_solve_still_gets_a_bound():
    keywords = {"groups": [(100_000, 3, 0.1), (100_000, 50, 0.01)], "num_slots": 2, "age_reset": "elapsed"}
    relaxation, without_preemption = relax(Settings(preemptive=True, **keywords)), relax(Settings(**keywords))
    assert (relaxation.is_tight, without_preemption.is_tight) == (False, True)
    assert 0.999 * without_preemption.bound < relaxation.bound < without_preemption.bound


@pytest.mark.parametrize("age", [1, 400])
@pytest.mark.parametrize("reset", RESETS)
def test_a_solved_policy_is_right_at_every_age_that_it_answers_for(age, reset):
    price = 20_000.0
    policy = solve_user(2, 0.8, price, age_reset=reset, age=age)
    threshold = best_responses(np.array([2]), np.array([[0.8]]), np.array([price]), reset == "elapsed")[0].item()
    ages = range(1, policy.max_age + 1)
    assert policy.max_age >= max(age, threshold)
    assert [policy.action(one) for one in ages] == [one >= threshold for one in ages]
    assert policy.threshold == threshold
    with pytest.raises(ValueError, match="to solve_user"):
        policy.action(policy.max_age + 1)
    with pytest.raises(ValueError, match="server"):
        policy.action(5, 1, server=0)


def test_a_threshold_beyond_the_solved_ages_is_not_guessed():
    """At a discount of 1/2, the index of a task that takes one step is h − 1 + 2⁻ʰ."""
    with pytest.raises(ValueError, match="larger age"):
        _ = solve_user(1, 1, 500.5, discount=0.5).threshold
    assert solve_user(1, 1, 500.5, discount=0.5, age=600).threshold == 502


def test_the_solver_refuses_what_it_cannot_do():
    with pytest.raises(ValueError, match="number of states"):
        solve_user(5, 1e-4, 1.0, age_reset="elapsed")
    with pytest.raises(ValueError, match="price"):
        solve_user(5, 0.5, -1.0)
    with pytest.raises(ValueError, match="progress"):
        numerical_index(5, 0.5, age=3, progress=3)


TWO, THREE, UNEVEN = [(2, 0.8), (4, 0.7)], [(2, 0.8), (4, 0.7), (8, 0.6)], [(1, 0.8), (3, 0.3)]


@pytest.mark.parametrize(
    ("users", "reset", "preemptive", "optimum", "nis", "mamp"),
    [
        (TWO, "one", False, 3.90852, 3.909, 3.909),
        (TWO, "one", True, 3.90852, 3.909, 3.909),
        (TWO, "elapsed", False, 6.24672, 6.248, 6.248),
        (TWO, "elapsed", True, 6.24672, 6.248, 6.248),
        (THREE, "one", False, 7.98313, 8.223, 8.240),
        (THREE, "elapsed", False, 12.09769, 12.296, 12.355),
        (UNEVEN, "elapsed", False, 6.56694, 6.665, 6.698),
        (UNEVEN, "elapsed", True, 6.23491, 6.383, 6.698),
    ],
)
def test_tiny_instances(users, reset, preemptive, optimum, nis, mamp):
    solve = optimum_with_preemption if preemptive else optimum_without_preemption
    assert solve(users, reset == "elapsed") == pytest.approx(optimum, abs=3e-5)
    env = gym.make(ID, groups=[(1, *user) for user in users], num_slots=1, age_reset=reset, preemptive=preemptive)
    assert lower_bound(env) < optimum
    ours, oldest = (evaluate(rule(env), env, episodes=1000, warmup=200, steps=1000).mean_age for rule in (NIS, MAMP))
    assert optimum - 2 * ours.half_width < ours.mean < nis + 0.002 + 2 * ours.half_width
    assert oldest.mean == pytest.approx(mamp, abs=0.002 + 2 * oldest.half_width)
