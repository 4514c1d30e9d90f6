"""RL Baselines3 Zoo with our ids and learners: `python -m pace_algos.zoo train --algo pcpo --env ID`."""

import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from pkgutil import resolve_name

from pace_envs.extras import require

# The Zoo's enjoy would otherwise look for other people's agents online, and not in the folder that train writes.
_FIRST_ARGUMENTS = {"train": [], "enjoy": ["--folder", "logs"]}


def register() -> None:
    """Make our learners, their search spaces and the native batches known to the Zoo in this process."""
    zoo = require("rl_zoo3", "zoo")
    from rl_zoo3 import exp_manager, hyperparams_opt

    from pace_algos.zoo import experiments, search

    for name, path in experiments.LEARNERS.items():
        learner = zoo.ALGOS[name] = resolve_name(path)
        space = search.SearchSpace(learner)
        hyperparams_opt.HYPERPARAMS_SAMPLER[name] = space.sample
        hyperparams_opt.HYPERPARAMS_CONVERTER[name] = space.hyperparameters
    # The Zoo has no hooks for these two.
    vars(import_module("rl_zoo3.train"))["ExperimentManager"] = experiments.Experiment
    vars(exp_manager)["TrialEvalCallback"] = search.CostAwareTrialCallback
    warnings.filterwarnings("ignore", "Training and eval env are not of the same type.*SameEpisodes")


def main(arguments: Sequence[str]) -> None:
    """Run the Zoo's `train` or `enjoy` with the Zoo's own arguments."""
    if not arguments or arguments[0] not in _FIRST_ARGUMENTS:
        raise SystemExit("Usage: python -m pace_algos.zoo {train,enjoy} [--help | the Zoo's arguments]")
    verb, *options = arguments
    register()
    sys.argv = [f"python -m {__name__} {verb}", *_FIRST_ARGUMENTS[verb], *options]
    resolve_name(f"rl_zoo3.{verb}:{verb}")()
