import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from pace_algos import DiscreteSAC, Greedy, make_vec_env
from pace_algos.common.masking import masked_log_softmax
from pace_algos.discrete_sac import OffloadPolicy, losses
from pace_algos.discrete_sac.buffers import NStepBuffer, NStepDictBuffer
from pace_envs.offload.observation import target_rows

MO = "MEC-Offload-MO-v0"


def test_soft_value_by_hand():
    legal = torch.tensor([[True, False, True]])
    log_probs = masked_log_softmax(torch.tensor([[0.0, 50.0, math.log(3)]]), legal)
    q_values = torch.tensor([[[1.0, math.nan, 6.0]], [[2.0, 1e30, 4.0]]])
    entropy = -(0.25 * math.log(0.25) + 0.75 * math.log(0.75))
    assert losses.entropy(log_probs).item() == pytest.approx(entropy)
    value = losses.soft_value(log_probs, q_values, legal, torch.tensor(0.5))
    assert value.item() == pytest.approx(0.25 * 1 + 0.75 * 4 + 0.5 * entropy)


def test_an_error_that_a_group_shares_counts_a_fifth():
    errors = torch.tensor([[6.0, 4.0, 1.0, -1.0]])
    assert losses.critic_loss(errors, 1.0, 1).item() == pytest.approx((36 + 16 + 1 + 1) / 4)
    # The first pair shares 5, of which 1 is left. The second shares nothing.
    assert losses.critic_loss(errors, 1.0, 2).item() == pytest.approx((4 + 0 + 1 + 1) / 4)


def test_a_sampled_group_faces_the_same_task_in_every_episode():
    model = DiscreteSAC("OffloadPolicy", make_vec_env(MO, 12, num_tasks=5), shared_episodes=4, seed=0).learn(600)
    samples = model.replay_buffer.sample_returns(400, 1, 0.9, group=4)
    sizes = samples.observations["observation"][:, 0].view(-1, 4)
    assert (sizes == sizes[:, :1]).all()
    assert len(sizes.unique()) > 50


def test_the_target_entropy_follows_each_states_legal_actions():
    legal = torch.tensor([[1, 1, 1, 1], [1, 0, 0, 1], [0, 1, 0, 0]], dtype=torch.bool)
    assert losses.target_entropy(legal, 4, 0.5).tolist() == pytest.approx([math.log(2), math.log(2) / 2, 0])


def filled_buffer(as_dict, size):
    """Step t has observation t and reward t + 1. Step 2 terminates and step 4 times out."""
    box = spaces.Box(0, 200, (1,))
    wrap = (lambda value: {"x": value}) if as_dict else (lambda value: value)
    buffer = (NStepDictBuffer if as_dict else NStepBuffer)(
        size, spaces.Dict(x=box) if as_dict else box, spaces.Discrete(2)
    )
    for t in range(7):
        following = wrap(np.array([[100.0 + t if t in (2, 4) else t + 1]]))
        done, infos = np.array([t in (2, 4)]), [{"TimeLimit.truncated": t == 4}]
        buffer.add(wrap(np.array([[float(t)]])), following, np.array([1]), np.array([t + 1.0]), done, infos)
        buffer.record_luck(lambda _: 1.0)
    return buffer


def sampled(buffer, n_steps):
    np.random.seed(0)
    samples = buffer.sample_returns(300, n_steps, 0.5)
    first, last = (seen["x"] if isinstance(seen, dict) else seen for seen in (samples[0], samples.next_observations))
    rows = torch.stack([first[:, 0], samples.returns, samples.discounts, last[:, 0], samples.luck], dim=1)
    return {row[0]: tuple(row[1:]) for row in rows.tolist()}


@pytest.mark.parametrize("as_dict", [False, True])
def test_returns_stop_at_episode_ends_and_bootstrap_through_timeouts(as_dict):
    expected = {
        0: (1 + 2 / 2 + 3 / 4, 0, 102, 1.75),
        1: (2 + 3 / 2, 0, 102, 1.5),
        2: (3, 0, 102, 1),
        3: (4 + 5 / 2, 0.25, 104, 1.5),
        4: (5, 0.5, 104, 1),
        5: (6 + 7 / 2, 0.25, 7, 1.5),
        6: (7, 0.5, 7, 1),
    }
    assert sampled(filled_buffer(as_dict, 10), n_steps=4) == expected
    # Once the buffer has wrapped, the newest step must not run on into the oldest.
    assert sampled(filled_buffer(as_dict, 5), n_steps=4) == {t: expected[t] for t in range(2, 7)}
    assert sampled(filled_buffer(as_dict, 10), n_steps=2)[0] == (2, 0.25, 2, 1.5)


def test_returns_do_not_run_across_the_reset_between_two_calls_of_learn():
    model = DiscreteSAC("OffloadPolicy", MO, buffer_size=100, seed=0).learn(5).learn(5)
    assert model.replay_buffer.timeouts[:10, 0].tolist() == [0] * 4 + [1] + [0] * 5


def test_keywords_of_load_replace_the_saved_arguments(tmp_path):
    DiscreteSAC("MlpPolicy", "CartPole-v1", buffer_size=100, learning_starts=0, n_steps=7).save(tmp_path / "model")
    assert DiscreteSAC.load(tmp_path / "model").return_steps == 7
    model = DiscreteSAC.load(tmp_path / "model", gym.make("CartPole-v1"), n_steps=2, gradient_steps=3).learn(4)
    assert (model.return_steps, model._n_updates) == (2, 12)


def test_a_users_own_layers_still_switch_to_evaluation_mode_for_predict():
    model = DiscreteSAC("MlpPolicy", "CartPole-v1", buffer_size=10, policy_kwargs={"activation_fn": torch.nn.Dropout})
    actions, _ = model.predict(np.ones((500, 4), dtype=np.float32), deterministic=True)
    assert len(set(actions)) == 1


def test_one_decision_is_the_same_alone_and_in_batches_of_either_layout():
    envs = gym.make_vec(MO, 100, num_edges=(0, 6))
    seen = busy_observations(envs)
    for settings in ({}, {"pooled_head": True}, {"greedy_start": False, "histogram": False}):
        policy = randomised_policy(envs, **settings)

        def decide(rows, policy=policy):
            return policy.predict({key: values[rows] for key, values in seen.items()}, deterministic=True)[0].tolist()

        expected = decide(slice(None))
        assert len(set(expected)) > 1
        assert [decide(row) for row in range(100)] == expected
        assert decide(slice(10)) == expected[:10]
        assert decide(slice(1)) == expected[:1]


def test_a_masked_actions_value_changes_no_loss():
    venv = make_vec_env(MO, 4, num_edges=2, num_tasks=5)
    model = DiscreteSAC("MultiInputPolicy", venv, buffer_size=400, seed=0).learn(200)
    samples = model.replay_buffer.sample_returns(64, 3, 0.9)
    before = model.compute_losses(samples, 0.5)

    def shift(action):
        for perceptron in (*model.policy.network, *model.policy.target_network):
            perceptron[-1].bias.data[action] += 1000
        return model.compute_losses(samples, 0.5)

    assert shift(slice(4, None)) == before
    assert shift(3)["critic_loss"] != before["critic_loss"]


def randomised_policy(env, **settings):
    torch.manual_seed(0)
    policy = OffloadPolicy(env.single_observation_space, env.single_action_space, lambda _: 0.0, **settings)
    for parameter in policy.network.parameters():
        parameter.data.normal_(std=0.2)
    return policy


def busy_observations(envs):
    envs.reset(seed=0)
    return [envs.step(np.full(envs.num_envs, step % 6))[0] for step in range(20)][-1]


def test_reordering_servers_reorders_the_scores():
    envs = gym.make_vec(MO, 8, num_edges=4)
    policy, seen, order = randomised_policy(envs), busy_observations(envs), [0, 1, 4, 2, 5, 3, *range(6, 12)]
    shuffled = {**seen, "observation": seen["observation"].copy()}
    target_rows(shuffled["observation"], 12)[:] = target_rows(seen["observation"], 12)[..., order]
    plain, moved = (policy.scores(policy.obs_to_tensor(one)[0]) for one in (seen, shuffled))
    torch.testing.assert_close(moved.q_values, plain.q_values[..., order], rtol=1e-4, atol=1e-4)
    assert not torch.allclose(moved.logits, plain.logits)


def test_the_same_weights_give_the_same_scores_whatever_max_edges():
    small, large = (gym.make_vec(MO, 8, num_edges=4, max_edges=most) for most in (4, 30))
    logits = [
        (policy := randomised_policy(envs)).logits(policy.obs_to_tensor(busy_observations(envs))[0])
        for envs in (small, large)
    ]
    torch.testing.assert_close(logits[0], logits[1][:, :6])


def test_the_untrained_offload_policy_is_greedy():
    envs = gym.make_vec(MO, 200, num_edges=4)
    seen = busy_observations(envs)
    actions, _ = DiscreteSAC("OffloadPolicy", MO).predict(seen, deterministic=True)
    assert actions.tolist() == Greedy(envs).predict(seen)[0].tolist()
    assert len(set(actions)) == 6
