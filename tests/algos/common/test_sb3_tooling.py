"""Each learner, and NIS, with Stable-Baselines3's own tools on our environments."""

import functools

import gymnasium as gym
import numpy as np
import pytest
import torch
from moviepy import VideoFileClip
from stable_baselines3.common import env_util
from stable_baselines3.common.callbacks import (
    CheckpointCallback,
    ConvertCallback,
    EvalCallback,
    StopTrainingOnMaxEpisodes,
    StopTrainingOnNoModelImprovement,
    StopTrainingOnRewardThreshold,
)
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize, VecVideoRecorder
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pace_algos import CUP, EPO, FOCOPS, NIS, PCPO, DiscreteSAC, PPOLagrangian, TRPOLagrangian, make_vec_env

ID, TASKS, N_ENVS = "MEC-Offload-Constrained-v0", 8, 2
SETTINGS = {"num_tasks": TASKS, "num_edges": 2, "max_edges": 4, "strict": True}  # A masked action raises.
ROUND = TASKS * N_ENVS
AOI, AOI_SETTINGS = "MEC-AoI-v0", {"groups": [(3, 1, 0.9), (2, 3, 0.5)], "num_slots": 2, "horizon": 20}

each_learner = pytest.mark.parametrize("learner", [DiscreteSAC, PCPO, TRPOLagrangian, PPOLagrangian, FOCOPS, CUP, EPO])


def batch(seed=0, **options):
    return make_vec_env(ID, N_ENVS, seed, SETTINGS, **options)


def subprocesses(env_id, settings):
    # Forking is quick; tests/offload/test_stock_algorithms.py has the other start methods.
    options = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    return env_util.make_vec_env(f"pace_envs:{env_id}", N_ENVS, 0, env_kwargs=settings, **options)


def small(learner, env, policy="OffloadPolicy", **options):
    """A model that updates once after each round of episodes, from the first or second on."""
    sizes = {"rollout_size": ROUND, "n_steps": TASKS}
    if learner is DiscreteSAC:
        sizes = {"learning_starts": ROUND, "transitions_per_update": ROUND, "buffer_size": 200, "n_steps": 2}
    return learner(policy, env, batch_size=ROUND, seed=0, **sizes, **options)


def weights(model):
    return torch.nn.utils.parameters_to_vector(model.policy.parameters()).detach()


@each_learner
def test_callbacks_evaluate_and_save_without_changing_what_is_learned(learner, tmp_path):
    alone = small(learner, batch()).learn(4 * ROUND)
    files = {"best_model_save_path": tmp_path, "log_path": tmp_path}
    evaluation = EvalCallback(batch(9), n_eval_episodes=N_ENVS, eval_freq=TASKS, verbose=0, **files)
    checkpoints = CheckpointCallback(TASKS, tmp_path, save_replay_buffer=True)
    model = small(learner, batch()).learn(4 * ROUND, [evaluation, checkpoints])
    assert torch.equal(weights(model), weights(alone))

    # A checkpoint replays the score that was logged for it, and the best model is the one with the best score.
    logged = np.load(tmp_path / "evaluations.npz")
    assert logged["timesteps"].tolist() == [ROUND, 2 * ROUND, 3 * ROUND, 4 * ROUND]
    saved, env = [learner.load(tmp_path / f"rl_model_{steps}_steps") for steps in logged["timesteps"]], batch(9)
    replayed = [evaluate_policy(one, env, N_ENVS, return_episode_rewards=True)[0] for one in saved]
    np.testing.assert_array_equal(replayed, logged["results"])
    assert not torch.equal(weights(saved[0]), weights(saved[-1]))
    best = saved[logged["results"].mean(axis=1).argmax()]
    assert torch.equal(weights(learner.load(tmp_path / "best_model")), weights(best))

    resumed = learner.load(tmp_path / f"rl_model_{3 * ROUND}_steps", batch())
    if learner is DiscreteSAC:
        resumed.load_replay_buffer(tmp_path / f"rl_model_replay_buffer_{3 * ROUND}_steps.pkl")
    resumed.learn(2 * ROUND, reset_num_timesteps=False)
    assert resumed.num_timesteps == 5 * ROUND
    assert resumed._n_updates >= saved[2]._n_updates + 2


@pytest.mark.filterwarnings("ignore:Training and eval env are not of the same type")
@each_learner
def test_each_kind_of_early_stopping_ends_the_run_on_time(learner):
    def evaluation(**stop):
        # Every policy scores -TASKS here.
        env = gym.wrappers.TransformReward(gym.make(ID, **SETTINGS), lambda _: -1.0)
        return EvalCallback(env, n_eval_episodes=1, eval_freq=3, verbose=0, warn=False, **stop)

    def steps_until(callback):
        return small(learner, batch()).learn(3 * ROUND, callback).num_timesteps

    assert steps_until(evaluation(callback_on_new_best=StopTrainingOnRewardThreshold(-TASKS))) == 3 * N_ENVS
    assert steps_until(evaluation(callback_on_new_best=StopTrainingOnRewardThreshold(0))) == 3 * ROUND
    assert steps_until(evaluation(callback_after_eval=StopTrainingOnNoModelImprovement(1))) == 3 * 3 * N_ENVS
    assert steps_until(StopTrainingOnMaxEpisodes(2)) == 2 * ROUND


@each_learner
def test_subprocess_workers_teach_the_same_as_the_native_batch(learner):
    native, workers = small(learner, batch()), subprocesses(ID, SETTINGS)
    untrained = weights(native)
    native.learn(3 * ROUND)
    try:
        assert torch.equal(weights(small(learner, workers).learn(3 * ROUND)), weights(native))
    finally:
        workers.close()
    assert not torch.equal(weights(native), untrained)


@each_learner
def test_vec_normalize_keeps_masks_and_raw_episode_figures(learner, tmp_path):
    normalized = functools.partial(VecNormalize, norm_obs_keys=["observation", "context"])
    evaluation = EvalCallback(normalized(batch(9), training=False), n_eval_episodes=2, eval_freq=3 * TASKS, verbose=0)
    checkpoints = CheckpointCallback(3 * TASKS, tmp_path, save_vecnormalize=True)
    model = small(learner, normalized(batch()), "MultiInputPolicy")
    raw_rewards = []
    noting = ConvertCallback(lambda *_: raw_rewards.append(model.env.get_original_reward()) or True)
    model.learn(3 * ROUND, [evaluation, checkpoints, noting])
    assert sum(episode["r"] for episode in model.ep_info_buffer) == pytest.approx(np.sum(raw_rewards), rel=1e-5)

    env = VecNormalize.load(tmp_path / f"rl_model_vecnormalize_{3 * ROUND}_steps.pkl", batch(9))
    env.training = False
    assert env.obs_rms["observation"].count > 3 * ROUND
    loaded = learner.load(tmp_path / f"rl_model_{3 * ROUND}_steps")
    assert evaluate_policy(loaded, env, 2)[0] == evaluation.last_mean_reward

    with pytest.raises(ValueError, match="own units"):
        small(learner, normalized(batch())).learn(1)


@each_learner
def test_tensorboard_and_monitor_files_agree_on_the_episodes(learner, tmp_path):
    small(learner, batch(monitor_dir=tmp_path), tensorboard_log=str(tmp_path)).learn(4 * ROUND).env.close()
    episodes = load_results(tmp_path)
    assert episodes["l"].tolist() == [TASKS] * 4 * N_ENVS
    board = EventAccumulator(str(tmp_path / f"{learner.__name__}_1")).Reload()
    last = board.Scalars("rollout/ep_rew_mean")[-1]
    assert (last.step, last.value) == (4 * ROUND, pytest.approx(episodes["r"].mean()))
    own_tag = "train/critic_loss" if learner is DiscreteSAC else "rollout/ep_cost_mean"
    assert all(event.value > 0 for event in board.Scalars(own_tag))


def frames_of(folder):
    (file,) = folder.glob("*.mp4")
    with VideoFileClip(file) as clip:
        return np.array(list(clip.iter_frames()), dtype=float)


@each_learner
def test_training_is_recorded_as_a_video(learner, tmp_path):
    env = VecVideoRecorder(batch(), tmp_path, lambda step: step == 0, video_length=2)
    model = small(learner, env).learn(2 * ROUND)
    env.close()
    assert model._n_updates > 0
    frames = frames_of(tmp_path)
    assert frames.shape == (3, *env.render().shape)
    assert np.abs(frames[2] - frames[0]).max() > 100


def test_nis_runs_under_sb3s_evaluation_in_every_kind_of_batch(tmp_path):
    def returns(env):
        try:
            return evaluate_policy(NIS(env), env, N_ENVS, return_episode_rewards=True)[0]
        finally:
            env.close()

    def native():
        return make_vec_env(AOI, N_ENVS, 0, AOI_SETTINGS)

    env = gym.make(AOI, **AOI_SETTINGS)
    scheduler, expected = NIS(env), [0.0] * N_ENVS
    for seed in range(N_ENVS):
        observation, _ = env.reset(seed=seed)
        for _ in range(AOI_SETTINGS["horizon"]):
            observation, reward, *_ = env.step(scheduler.predict(observation)[0])
            expected[seed] += reward
    recorded = VecVideoRecorder(native(), tmp_path, lambda step: step == 0, video_length=2)
    for batch_env in native(), subprocesses(AOI, AOI_SETTINGS), VecNormalize(native(), norm_obs=False), recorded:
        assert returns(batch_env) == pytest.approx(expected)
    assert len(frames_of(tmp_path)) == 3
    with pytest.raises(ValueError, match="normalised observations"):
        returns(VecNormalize(native()))
