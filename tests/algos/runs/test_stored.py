"""What each format version stored: it opens, acts the same and goes on, and runs no code."""

import base64
import json
import pickle
import shutil
import zipfile
from pathlib import Path

import filelock
import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.callbacks import BaseCallback

from pace_algos import FOCOPS, PCPO, DiscreteSAC, export_onnx, load_policy, train
from pace_algos.runs.folder import Run

STORED = Path(__file__).parents[2] / "stored"
NOTED = ("defaults", "environment")
FINISHED = sorted(file.parent.relative_to(STORED).as_posix() for file in STORED.glob("v*/*/actions.json"))


def copied(name, tmp_path):
    return Run(shutil.copytree(STORED / name, tmp_path / "run"))


def as_planned(run, **changes):
    return {"out": run.folder, **{key: value for key, value in run.plan.items() if key not in NOTED}, **changes}


class Start(BaseCallback):
    """Notes the model as training starts."""

    def _on_training_start(self):
        self.steps = self.num_timesteps
        self.weights = {name: value.clone() for name, value in self.model.policy.state_dict().items()}
        self.attributes = dict(vars(self.model))
        self.moments = [
            state["exp_avg"].clone()
            for state in getattr(self.model, "critic", self.model.policy).optimizer.state.values()
        ]

    def _on_step(self):
        return True


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_run_acts_as_it_did_and_can_be_extended(name, tmp_path):
    run = copied(name, tmp_path)
    plan, files = run.plan, {file: file.read_bytes() for file in run.folder.iterdir()}
    seen, _ = gym.make_vec(plan["env_id"], 20, **plan["env_kwargs"]).reset(seed=0)
    policy = train(**as_planned(run)).policy()
    actions = json.loads((run.folder / "actions.json").read_text())
    np.testing.assert_allclose(policy.predict(seen, deterministic=True)[0], actions, atol=1e-5)
    assert {file: file.read_bytes() for file in files} == files
    steps = train(**as_planned(run, steps=3 * plan["steps"], callback=(start := Start()))).progress()["steps"]
    assert (start.steps, steps.max(), run.finished) == (plan["steps"], 3 * plan["steps"], True)
    learned = [name for name in start.weights if name != "max_log_std"]
    assert all(torch.equal(start.weights[name], policy.state_dict()[name]) for name in learned)
    assert not all(torch.equal(start.weights[name], run.policy().state_dict()[name]) for name in learned)
    assert not list(run.folder.glob("*.zip"))


@pytest.mark.parametrize(("name", "learner"), [("discrete-sac", DiscreteSAC), ("focops", FOCOPS)])
def test_an_interrupted_run_of_format_1_resumes_with_the_state_that_sb3_would_load(name, learner, tmp_path):
    run = copied(f"v1/interrupted-{name}", tmp_path)
    expected = learner.load(run.folder / "checkpoint.zip")
    assert train(**as_planned(run, callback=(start := Start()))).finished
    assert 0 < start.steps == expected.num_timesteps
    assert all(torch.equal(value, start.weights[name]) for name, value in expected.policy.state_dict().items())
    moments = [state["exp_avg"] for state in expected.policy.optimizer.state.values()]
    assert len(moments) == len(start.moments) > 0
    assert all(map(torch.equal, moments, start.moments))
    if learner is FOCOPS:
        assert start.attributes["multiplier"] == expected.multiplier
        assert start.attributes["episodes"].finished >= expected.episodes.finished > 100
        assert run.plan["defaults"]["temperature"] == 1.5


def test_a_run_on_a_workload_loses_its_path_and_is_known_by_the_contents(tmp_path):
    run, log = copied("v1/workload", tmp_path), shutil.copy(STORED / "v1/logs/log.csv", tmp_path / "renamed.csv")
    assert (run.policy().episode_tasks, export_onnx(run.folder, tmp_path / "a.onnx")["layout"]["max_edges"]) == (8, 2)
    train(**as_planned(run, steps=128, env_kwargs={**run.plan["env_kwargs"], "workload": log}))
    for file in run.folder.glob("[!.]*"):
        assert b"logs/" not in file.read_bytes()
        assert str(tmp_path).encode() not in file.read_bytes()


def test_a_policy_file_and_sb3_zips_of_format_1_act_as_they_did():
    policy = load_policy(STORED / "v1/cartpole", "CartPole-v1")
    actions, _ = policy.predict(np.random.default_rng(0).normal(size=(30, 4)), deterministic=True)
    assert actions.tolist() == json.loads((STORED / "v1/cartpole-actions.json").read_text())
    for name, learner in {"pcpo": PCPO, "discrete-sac": DiscreteSAC}.items():
        folder = STORED / "v1" / name
        seen, _ = gym.make_vec(Run(folder).plan["env_id"], 20, **Run(folder).plan["env_kwargs"]).reset(seed=0)
        actions, _ = learner.load(folder / "checkpoint.zip").predict(seen, deterministic=True)
        np.testing.assert_allclose(actions, json.loads((folder / "actions.json").read_text()), atol=1e-5)


class LeavesMark:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("place", ["note", "cost_estimator", "policy_class", "policy.pth"])
def test_a_checkpoint_of_format_1_runs_no_code(place, tmp_path):
    run, trap = copied("v1/interrupted-focops", tmp_path), pickle.dumps(LeavesMark(tmp_path / "mark"))
    with zipfile.ZipFile(run.checkpoint) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    entry = {place: {":serialized:": base64.b64encode(trap).decode()}}
    members |= {place: trap} if place in members else {"data": json.dumps(json.loads(members["data"]) | entry)}
    with zipfile.ZipFile(run.checkpoint, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    if place == "policy.pth":
        with pytest.raises(ValueError, match=r"checkpoint\.zip is damaged"):
            train(**as_planned(run))
    else:
        assert train(**as_planned(run)).finished
    assert not (tmp_path / "mark").exists()


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("pattern", ["run.json", "checkpoint.*", "progress.csv", "policy.json", "policy.safetensors"])
def test_a_damaged_file_is_named_in_one_line_and_left_as_it_is(tmp_path, version, pattern):
    run = copied(f"{version}/pcpo", tmp_path)
    (file,), plan = run.folder.glob(pattern), as_planned(run)
    if not pattern.startswith("policy"):
        (run.folder / "policy.json").unlink()
    whole = file.read_bytes()
    middle = 20 if pattern != "checkpoint.*" or version == "v1" else len(whole) - 5000
    for damaged in (b"", whole[:30], whole[:middle] + b"\1" * 200 + whole[middle + 200 :]):
        file.write_bytes(damaged)
        with pytest.raises(ValueError, match=f"{file.name} is damaged") as refusal:
            train(**plan).policy()
        assert "\n" not in str(refusal.value)
        assert file.read_bytes() == damaged


def test_a_run_from_a_newer_release_a_busy_folder_and_a_policy_for_another_robot_are_refused(tmp_path):
    run = copied("v1/pcpo", tmp_path)
    plan = as_planned(run)
    with pytest.raises(ValueError, match="does not fit this environment"):
        load_policy(run.folder, "Safe-Ant-Velocity-v0")
    (run.folder / "policy.json").unlink()
    with filelock.FileLock(run.folder / ".lock"), pytest.raises(FileExistsError, match="Another process"):
        train(**plan)
    (run.folder / "run.json").write_text('{"format_version": 3}')
    with pytest.raises(ValueError, match="format version 3"):
        train(**plan)


def test_a_run_begun_under_other_defaults_says_so(tmp_path):
    run = copied("v1/pcpo", tmp_path)
    plan = json.loads((run.folder / "run.json").read_text())
    plan["defaults"]["gamma"] = 0.5
    (run.folder / "run.json").write_text(json.dumps(plan))
    with pytest.warns(UserWarning, match="gamma=0.5"):
        train(**as_planned(run))
