"""Killed commands, damaged folders and full disks."""

import json
import random
import resource
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import filelock
import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from pace_algos import load_policy, train
from pace_algos.common.files import atomic_path, locked, read_json
from pace_algos.jobs.training import Run

MO = "MEC-Offload-MO-v0"
PACE = [sys.executable, "-c", "from pace_algos.cli import main; main()"]
STORED = Path(__file__).parents[2] / "stored"
READERS = {
    ".json": read_json,
    ".csv": lambda file: pd.read_csv(file)["cpu_seconds"].astype(int),
    ".zip": lambda file: [zipfile.ZipFile(file).read(name) for name in zipfile.ZipFile(file).namelist()],
    ".safetensors": safetensors.numpy.load_file,
}


def files_in(folder):
    return {file: file.stat().st_mtime_ns for file in folder.rglob("[!.]*") if file.suffix in READERS}


def kill_while_it_writes(command, folder, times):
    """Each time, the command is killed a random moment after it has stored something."""
    generator = random.Random(0)
    for _ in range(times):
        before = files_in(folder)
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and all(
                before.get(file) == stamp or file.name == "experiment.json" for file, stamp in files_in(folder).items()
            ):
                time.sleep(0.01)
            time.sleep(generator.uniform(0, 0.1))
            process.kill()
        assert process.returncode == -9
        for file in files_in(folder):
            READERS[file.suffix](file)


def test_a_run_that_is_killed_again_and_again_ends_whole(tmp_path):
    options = {"steps": 8000, "n_envs": 4, "hyperparameters": {"n_steps": 20}, "out": str(tmp_path)}
    # Checkpoints follow each other so closely that most kills meet one half written.
    code = f"import pace_algos; pace_algos.train('Safe-Hopper-Velocity-v0', checkpoint_seconds=0, **{options})"
    kill_while_it_writes([sys.executable, "-c", code], tmp_path, times=3)
    (tmp_path / ".partial-1-checkpoint.zip").write_text("half")
    run = train("Safe-Hopper-Velocity-v0", **options)
    steps = run.progress()["steps"]
    assert (run.finished, steps.is_monotonic_increasing) == (True, True)
    assert set(steps) - {0} == set(range(80, 8001, 80))
    assert not list(tmp_path.glob(".partial*"))


def test_a_killed_reproduction_leaves_no_worker_behind_and_resumes_to_the_same_results(tmp_path):
    def command(folder):
        return [*PACE, "reproduce", "aoi", "--quick", "--json", "--processes", "1", "--out", tmp_path / folder]

    kill_while_it_writes(command("killed"), tmp_path / "killed", times=1)
    time.sleep(0.5)
    stored = files_in(tmp_path)
    whole = subprocess.check_output(command("whole"))
    assert files_in(tmp_path / "killed") == stored
    assert subprocess.check_output(command("killed")) == whole


@pytest.mark.parametrize("most_bytes", [100, 20_000])
def test_a_full_disk_gets_one_line_and_loses_nothing(tmp_path, most_bytes):
    """A cap on the size of files fails a write midway, as a full disk does."""
    options = {"steps": 320, "n_envs": 16, "hyperparameters": {"learning_starts": 100}, "out": tmp_path / "run"}
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    train(MO, **options | {"out": tmp_path / "compiles the simulator"})
    resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, hard))
    try:
        with pytest.raises(OSError, match=r"File too large: .*run/(run\.json|checkpoint\.zip)"):
            train(MO, **options)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))
    assert not list(tmp_path.rglob(".partial*"))
    assert train(MO, **options).finished


def test_clearing_a_folder_spares_the_writes_of_a_run_that_is_at_work_inside_it(tmp_path):
    (tmp_path / "dead").mkdir()
    (tmp_path / "dead/.partial-1-run.json").touch()
    with locked(tmp_path / "live"), atomic_path(tmp_path / "live/file") as partial:
        partial.write_text("whole")
        with locked(tmp_path):
            assert list(tmp_path.rglob(".partial*")) == [partial]


def as_planned(folder):
    plan = Run(folder).plan
    return {"out": folder, **{key: plan[key] for key in plan if key != "defaults"}}


@pytest.fixture(params=sorted(STORED.glob("v*/*/")), ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def stored_run(request, tmp_path):
    return Run(shutil.copytree(request.param, tmp_path / "run"))


def test_a_stored_run_acts_as_it_did_and_its_checkpoint_resumes(stored_run):
    plan, folder = stored_run.plan, stored_run.folder
    seen, _ = gym.make_vec(plan["env_id"], 20, **plan["env_kwargs"]).reset(seed=0)
    actions, _ = stored_run.policy().predict(seen, deterministic=True)
    np.testing.assert_allclose(actions, json.loads((folder / "actions.json").read_text()), atol=1e-5)
    (folder / "policy.json").unlink()
    (folder / "run.json").write_text(json.dumps({**plan, "format_version": 1, "steps": 2 * plan["steps"]}))
    steps = train(**as_planned(folder)).progress()["steps"]
    assert (plan["steps"] in steps.values, steps.max()) == (True, 2 * plan["steps"])


@pytest.mark.parametrize("name", ["run.json", "checkpoint.zip", "progress.csv", "policy.json", "policy.safetensors"])
def test_a_damaged_file_is_named_in_one_line_and_left_as_it_is(tmp_path, name):
    folder = shutil.copytree(STORED / "v1/pcpo", tmp_path / "run")
    plan, whole = as_planned(folder), (folder / name).read_bytes()
    if not name.startswith("policy"):
        (folder / "policy.json").unlink()
    scrambled = whole[:20] + bytes(200) + whole[220:]
    for damaged in (b"", whole[:30], scrambled):
        (folder / name).write_bytes(damaged)
        with pytest.raises(ValueError, match=f"{name} is damaged") as refusal:
            train(**plan).policy()
        assert "\n" not in str(refusal.value)
        assert (folder / name).read_bytes() == damaged


def test_a_run_from_a_newer_release_a_busy_folder_and_a_policy_for_another_robot_are_refused(tmp_path):
    folder = shutil.copytree(STORED / "v1/pcpo", tmp_path / "run")
    plan = as_planned(folder)
    with pytest.raises(ValueError, match="does not fit this environment"):
        load_policy(folder, "Safe-Ant-Velocity-v0")
    (folder / "policy.json").unlink()
    with filelock.FileLock(folder / ".lock"), pytest.raises(FileExistsError, match="Another process"):
        train(**plan)
    (folder / "run.json").write_text('{"format_version": 2}')
    with pytest.raises(ValueError, match="format version 2"):
        train(**plan)


def test_a_run_begun_under_other_defaults_says_so(tmp_path):
    folder = shutil.copytree(STORED / "v1/pcpo", tmp_path / "run")
    plan = json.loads((folder / "run.json").read_text())
    plan["defaults"]["gamma"] = 0.5
    (folder / "run.json").write_text(json.dumps(plan))
    with pytest.warns(UserWarning, match="gamma=0.5"):
        train(**as_planned(folder))
