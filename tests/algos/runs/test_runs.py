import json
import pickle
import subprocess
import sys

import cloudpickle
import gymnasium as gym
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback

from pace_algos import DiscreteSAC, load_policy, load_pretrained, save_policy, train
from pace_algos.common.files import atomic_path

MO = "MEC-Offload-MO-v0"
SMALL = {
    "steps": 1600,
    "n_envs": 16,
    "env_kwargs": {"num_tasks": 10},
    "hyperparameters": {"learning_starts": 100, "transitions_per_update": 200, "batch_size": 32},
}


class Watch(BaseCallback):
    def __init__(self, die_at=None):
        super().__init__()
        self.die_at, self.steps = die_at, []

    def _on_step(self):
        self.steps.append(self.num_timesteps)
        if self.num_timesteps == self.die_at:
            raise KeyboardInterrupt
        return True


def test_an_interrupted_run_resumes_and_a_finished_one_is_left_alone(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(MO, out=tmp_path, callback=Watch(die_at=1200), checkpoint_seconds=0, **SMALL)
    run = train(MO, out=tmp_path, callback=(resumed := Watch()), **SMALL)
    assert (resumed.steps[0], resumed.steps[-1], run.finished) == (1200, 1600, True)
    assert run.progress()[["steps", "cpu_seconds"]].apply(lambda column: column.is_monotonic_increasing).all()
    weights = (tmp_path / "policy.safetensors").read_bytes()
    train(MO, out=tmp_path, callback=(idle := Watch()), **SMALL)
    assert not idle.steps
    with pytest.raises(FileExistsError, match="other seed"):
        train(MO, out=tmp_path, seed=1, **SMALL)
    assert (tmp_path / "policy.safetensors").read_bytes() == weights


def test_a_run_logs_to_tensorboard_and_its_files_act_the_same_in_a_new_process(tmp_path):
    options = {**SMALL, "hyperparameters": {**SMALL["hyperparameters"], "tensorboard_log": str(tmp_path / "board")}}
    run = train(MO, out=tmp_path / "run", **options)
    assert list((tmp_path / "board").rglob("events.*"))
    code = f"""
import sys, gymnasium, pace_algos
seen, _ = gymnasium.make_vec("{MO}", 50).reset(seed=0)
for policy in pace_algos.load_policy(sys.argv[1]), pace_algos.load_policy(sys.argv[1], "{MO}"):
    print(policy.predict(seen, deterministic=True)[0].tolist())
"""
    actions, _ = run.policy().predict(gym.make_vec(MO, 50).reset(seed=0)[0], deterministic=True)
    printed = subprocess.check_output([sys.executable, "-c", code, run.folder], text=True)
    assert printed.splitlines() == [str(actions.tolist())] * 2


def test_a_folder_with_other_files_is_refused(tmp_path):
    (tmp_path / "progress.csv").write_text("mine")
    with pytest.raises(FileExistsError, match="not a run folder"):
        train(MO, out=tmp_path, **SMALL)


def test_a_run_on_a_workload_that_has_changed_is_not_reused(tmp_path):
    log = tmp_path / "log.csv"
    options = {**SMALL, "steps": 128, "env_kwargs": {"workload": log}, "out": tmp_path / "run"}
    log.write_text("time,size\n0,5\n1,6\n")
    train(MO, **options)
    log.write_text("time,size\n0,5\n1,7\n")
    with pytest.raises(FileExistsError, match="other env_kwargs"):
        train(MO, **options)


def test_a_failed_write_keeps_the_old_file(tmp_path):
    file = tmp_path / "results.json"
    file.write_text("old")
    with pytest.raises(OSError, match="full"), atomic_path(file) as partial:  # noqa: PT012
        partial.write_text("half")
        raise OSError("The disk is full")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_shipped_policies_load_without_unpickling(monkeypatch):
    env = gym.make(MO)
    seen, _ = env.reset(seed=0)
    for module, name in [
        (pickle, "load"),
        (pickle, "loads"),
        (pickle, "Unpickler"),
        (cloudpickle, "loads"),
        (torch, "load"),
    ]:
        monkeypatch.setattr(module, name, None)
    assert seen["action_mask"][load_pretrained(env).predict(seen, deterministic=True)[0]]


def test_policy_files_refuse_what_is_wrong(tmp_path):
    policy, stem = DiscreteSAC("OffloadPolicy", MO, policy_kwargs={"histogram": True}), tmp_path / "v1.2"
    save_policy(policy, stem)
    description = json.loads((tmp_path / "v1.2.json").read_text())
    with pytest.raises(FileExistsError):
        save_policy(policy, stem)
    with pytest.raises(ValueError, match=r"model\.save"):
        save_policy(
            PPO("MlpPolicy", "CartPole-v1", policy_kwargs={"activation_fn": torch.nn.Identity}), tmp_path / "other"
        )
    with pytest.raises(ValueError, match="does not fit"):
        load_policy(stem, "CartPole-v1")
    with pytest.raises(ValueError, match="histogram_width"):
        load_policy(stem, gym.make(MO, histogram_width=1.0))
    changes = [
        ({"format_version": 99}, "version 99"),
        ({"policy": "os:system"}, "Unknown policy"),
        ({"sha256": "0"}, "damaged"),
        ({"settings": {"colour": 1}}, "colour"),
    ]
    for change, message in changes:
        (tmp_path / "v1.2.json").write_text(json.dumps(description | change))
        with pytest.raises(ValueError, match=message):
            load_policy(stem, MO)
