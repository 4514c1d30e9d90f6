import math

import numpy as np
import pytest
from algos.federated.toys import Bowl, classifiers, flat, point
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from pace_algos.federated import Method, maths, train_federated

PAPER = {"relative_tau": False, "max_silence": 1000, "parameter_dissimilarity": False}


def trained(trainers, rounds=1, method="fedavg"):
    model = point(*[0.0] * len(trainers[0].centre))
    history = train_federated(model, trainers, rounds, method)
    return model[0].tolist(), history


def test_eq_9_by_hand():
    assert maths.proximal_coefficient(0.0, 0.1, 2.0) == pytest.approx(0.1)
    assert maths.proximal_coefficient(4.0, 0.1, 2.0) == pytest.approx(0.1 * 7.389056)
    assert maths.proximal_coefficient(4.0, 0.1, math.inf) == pytest.approx(0.1)


def test_eq_9_in_a_round():
    # The gradient step goes to (3, 4), at squared distance 25. So μ = 2e, and the pull divides by 1 + 0.5 × 2e.
    weights, _ = trained([Bowl([6, 8])], method=Method("adm", mu=2, sigma2=25, loss_dissimilarity=False))
    assert weights == pytest.approx([3 / (1 + math.e), 4 / (1 + math.e)])


def test_sigma2_is_the_last_rounds_mean_squared_drift():
    # Round 1 has μ = 2: the clients go to 4 / 2 and 8 / 2, so σ² = (4 + 16) / 2. From 3, they then step 2.5 and 6.5.
    weights, history = trained([Bowl(8), Bowl(16)], 2, Method("adm", mu=2, loss_dissimilarity=False))
    assert history[0]["drift"] == 10
    assert weights == pytest.approx([3 + np.mean([step / (1 + math.exp(step**2 / 10)) for step in (2.5, 6.5)])])


def test_a_tiny_sigma2_holds_a_client_at_the_global_model_without_nans():
    method = Method("adm", mu=1, sigma2=1e-9, loss_dissimilarity=False)
    weights, history = trained([Bowl(100, steps=5)], method=method)
    assert 0 < weights[0] < 0.01
    assert history[0]["problems"] == []


@pytest.mark.parametrize("method", [Method("fedprox", mu=3), Method("adm", mu=3, sigma2=1e20)], ids=str)
def test_a_client_settles_where_eq_10_holds(method):
    # (w − 8) + 3w = 0.
    assert trained([Bowl(8, steps=60)], method=method)[0] == pytest.approx([2])


def test_eq_11_by_hand():
    assert maths.loss_dissimilarity(0.6, 0.8) == pytest.approx(0.25)
    assert maths.loss_dissimilarity(1.0, 0.8) == pytest.approx(0.25)
    assert maths.loss_dissimilarity(1e-9, 0.0) == pytest.approx(0.1)
    # F(0) = 1 + 8 and F(2) = 1 + 2.
    assert trained([Bowl(4)], method=Method("adm", **PAPER))[1][0]["dissimilarity"] == pytest.approx(6 / 9)


@pytest.mark.parametrize(("tau", "uploads"), [(0.49, 1), (0.5, 0), (0.51, 0)])
def test_eq_12_needs_more_than_the_threshold(tau, uploads):
    # Δ = (3 − 1.5) / 3.
    weights, history = trained([Bowl(2)], method=Method("adm", tau=tau, **PAPER))
    assert (weights, history[0]["uploads"]) == ([1.0 * uploads], uploads)


def test_eq_13_weighs_only_those_who_upload():
    # They reach 2, −4 and 0.1, with Δ = 0.67, 0.73 and 0.01.
    clients = [Bowl(4, samples=30), Bowl(-8, samples=10), Bowl(0.2, samples=1000)]
    weights, history = trained(clients, method=Method("adm", tau=0.1, **PAPER))
    assert weights == [(30 * 2 - 10 * 4) / 40]
    assert history[0]["uploads"] == 2


def test_adm_with_both_parts_off_is_fedavg_exactly():
    def result(method):
        model, trainers = classifiers()
        history = train_federated(model, trainers, 4, method)
        return flat(model).tolist(), [(row["quality"], row["uplink_bytes"]) for row in history]

    fedavg = result("fedavg")
    assert result(Method("adm", mu=1, tau=5, parameter_dissimilarity=False, loss_dissimilarity=False)) == fedavg
    assert result(Method("adm", mu=1, tau=5, parameter_dissimilarity=False)) != fedavg
    assert result(Method("adm", mu=1, tau=5, loss_dissimilarity=False)) != fedavg


def test_a_silent_client_restarts_from_the_global_model_and_is_forced_in_the_end():
    weights, history = trained([Bowl(8)], 6, Method("adm", **PAPER | {"tau": 9, "max_silence": 2}))
    assert [row["uploads"] for row in history] == [0, 0, 1, 1, 1, 2]
    assert weights == [6]


def test_the_relative_threshold_follows_the_clients_recent_dissimilarity():
    # Δ is 2/3 from 0 and 1/2 from 2. The recent Δ goes 2/3, 7/12, 13/24, and 0.9 of it is below 1/2 only then.
    _, history = trained([Bowl(4)], 4, Method("adm", tau=0.9, parameter_dissimilarity=False))
    assert [row["uploads"] for row in history] == [1, 1, 1, 2]


def test_server_momentum_by_hand():
    # The steps are 4, 2 + 0.5 × 4, and 0 + 0.5 × 4.
    assert trained([Bowl(8)], 3, Method(server_momentum=0.5))[0] == [10]


def test_quantisation_by_hand():
    codes, scales = maths.quantise(np.float32([1.4, -0.69, 0.09, 0]), 4)
    assert (len(codes), scales.tolist()) == (128, [pytest.approx(0.2)])
    assert maths.dequantise(codes, scales, 4, 4) == pytest.approx([1.4, -0.6, 0, 0])


@given(arrays(np.float32, st.integers(1, 700), elements=st.floats(-1e6, 1e6, width=32)), st.sampled_from([2, 4, 8]))
def test_quantisation_is_off_by_at_most_half_a_step(values, bits):
    codes, scales = maths.quantise(values, bits)
    assert (len(codes), len(scales)) == maths.quantised_sizes(len(values), bits)
    error = np.abs(maths.dequantise(codes, scales, bits, len(values)) - values)
    assert (error <= 0.5001 * np.abs(values).max() / (2 ** (bits - 1) - 1) + 1e-37).all()


def test_error_feedback_delivers_what_rounding_hides():
    class Walker(Bowl):
        def fit(self, kept):
            self.model[0].data += self.centre
            return {}

    # At 2 bits a step of (1, 0.2) rounds to (1, 0), every time.
    assert trained([Walker([1, 0.2])], 1, Method(bits=2))[0] == [1, 0]
    assert trained([Walker([1, 0.2])], 20, Method(bits=2))[0] == pytest.approx([20, 4], abs=1e-4)


@pytest.mark.parametrize("name", ["fedavg", "fedprox", "adm"])
@pytest.mark.parametrize("extras", [{}, {"server_momentum": 0.5, "bits": 4}], ids=["plain", "extras"])
def test_every_combination_learns_over_skewed_clients(name, extras):
    model, trainers = classifiers()
    history = train_federated(model, trainers, 14, Method(name, **extras))
    assert history[-1]["quality"] > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "fedavgg"}, "Did you mean 'fedavg'"),
        ({"mu": 0.1}, "fedavg has no mu"),
        ({"name": "fedprox", "tau": 0.1}, "fedprox has no tau"),
        ({"name": "adm", "sigma2": 0}, "sigma2"),
        ({"name": "adm", "tau": math.nan}, "tau"),
        ({"name": "adm", "loss_dissimilarity": "no"}, "True or False"),
        ({"server_momentum": 1}, "below 1"),
        ({"bits": 3}, "bits must be one of 2, 4, 8"),
    ],
)
def test_a_bad_method_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Method(**options)
