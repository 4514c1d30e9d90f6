"""What was stored before a default changed goes on as it began."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pace_algos import DiscreteSAC, make_vec_env, train
from pace_algos.families.federated.offloading import OffloadJob
from pace_algos.runs.checkpoints import load_checkpoint

MO = "MEC-Offload-MO-v0"
STORED = Path(__file__).parents[2] / "stored/v1/discrete-sac"


def test_discrete_sac_of_format_1_shares_no_episodes(tmp_path):
    plan = json.loads((STORED / "run.json").read_text())
    model = DiscreteSAC("OffloadPolicy", make_vec_env(MO, plan["n_envs"], **plan["env_kwargs"]))
    assert model.shared_episodes == 8
    load_checkpoint(STORED / "checkpoint.zip", model)
    assert model.shared_episodes == 1
    assert DiscreteSAC.load(shutil.copy(STORED / "checkpoint.zip", tmp_path)).shared_episodes == 1


def test_federated_sites_of_format_1_keep_their_returns():
    stored = json.loads((STORED / "run.json").read_text())["defaults"]
    sac = OffloadJob({"one": {}}, round_steps=100, head="open").trainer(0, 0).sac
    assert (sac.gamma, sac.return_steps, sac.shared_episodes) == (stored["gamma"], stored["n_steps"], 1)


@pytest.mark.parametrize(("is_recorded", "tasks"), [(True, 1000), (False, 100)])
def test_a_run_on_a_workload_keeps_the_length_of_its_episodes(tmp_path, is_recorded, tasks):
    log, lengths = pd.DataFrame({"time": np.arange(1500.0), "size": 1e6}), set()
    options = {"n_envs": 2, "out": tmp_path, "env_kwargs": {"workload": log}, "hyperparameters": {"learning_starts": 8}}
    plan = train(MO, steps=16, **options).plan
    if not is_recorded:
        del plan["defaults"]["settings"]
        (tmp_path / "run.json").write_text(json.dumps({**json.loads((tmp_path / "run.json").read_text()), **plan}))

    def note(names, _):
        lengths.add(names["self"].env.get_attr("settings")[0].num_tasks)
        return True

    train(MO, steps=32, callback=note, **options)
    assert lengths == {tasks}
