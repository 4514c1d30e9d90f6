"""Federated offloading beside central training and each site's own policy."""

from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from pace_algos.discrete_sac import DiscreteSAC
from pace_algos.federated.offloading import OffloadJob
from pace_algos.federated.sites import DEFAULT_SITES, Sites
from pace_algos.files import short_digest
from pace_algos.jobs.federated import federate
from pace_algos.jobs.offload import SAC_ENVS
from pace_algos.offload.episodes import MO_ID
from pace_algos.vec_env import make_vec_env
from pace_algos.workers import Task, Workers

SEEDS, EPISODES = 3, 100
_QUICK = {"round_steps": 100, "local_steps": 2, "env_kwargs": {"num_tasks": 10}}


class _Pooled(VecEnvWrapper):
    """All sites as one batch: what a learner would see if they sent it their transitions."""

    def __init__(self, sites: list[VecEnv]):
        super().__init__(sites[0])
        self.sites, self.num_envs = sites, sum(site.num_envs for site in sites)

    def seed(self, seed: int | None = None) -> list[int | None]:
        assert seed is not None
        return [one for index, site in enumerate(self.sites) for one in site.seed(seed + index * site.num_envs)]

    def reset(self) -> VecEnvObs:
        return _joined([site.reset() for site in self.sites])

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = np.split(actions, len(self.sites))

    def step_wait(self) -> VecEnvStepReturn:
        steps = (site.step(actions) for site, actions in zip(self.sites, self._actions, strict=True))
        observations, rewards, dones, infos = zip(*steps, strict=True)
        return _joined(observations), np.concatenate(rewards), np.concatenate(dones), [i for own in infos for i in own]


def _joined(observations: Any) -> dict[str, np.ndarray]:
    return {key: np.concatenate([one[key] for one in observations]) for key in observations[0]}


def train_centrally(steps: int, seed: int, sites: Sites = DEFAULT_SITES) -> DiscreteSAC:
    """`DiscreteSAC` with its defaults, on equally many transitions from each site."""
    batches = [make_vec_env(MO_ID, SAC_ENVS // len(sites), **settings) for settings in sites.values()]
    return DiscreteSAC("OffloadPolicy", _Pooled(batches), seed=seed, device="cpu").learn(steps)


def run_one(folder: Path, *, site: str | None, central: bool, seed: int, quick: bool) -> dict[str, Any]:
    """Train one policy on one site or on all, and give its cost ratio at every site.

    A `central` run is plain `DiscreteSAC` with as many steps as all sites take together. In any other, each site
    takes its steps and updates of the federation, also if it is alone.
    """
    options: dict[str, Any] = _QUICK if quick else {}
    job, rounds = OffloadJob(**options), 2 if quick else OffloadJob.default_rounds
    names = [site] if site else job.names
    steps = rounds * job.round_steps * len(job.names if central else names)
    if central:
        policy, costs = train_centrally(steps, seed, {name: job.site_settings[name] for name in names}).policy, {}
    else:
        sites = {name: DEFAULT_SITES[name] for name in names}
        trained = federate(rounds=rounds, seed=seed, out=folder / "run", sites=sites, score_every=rounds, **options)
        policy = trained.model.policy()  # type: ignore[operator]
        costs = {key: trained.history[-1][key] for key in ("uploads", "uplink_bytes")}
    ratios = job.compare(policy, 2 if quick else EPISODES)
    return {"seed": seed, "steps": steps, **costs, "cost_ratio": {name: ratio.mean for name, ratio in ratios.items()}}


def run(out: Path, seed: int, quick: bool, workers: Workers, progress_bar: bool) -> list[dict[str, Any]]:
    """A row for each way of training, with its `runs`. Single sites with the steps of all get one seed."""
    sites, seeds = (list(DEFAULT_SITES)[:1], 1) if quick else (list(DEFAULT_SITES), SEEDS)
    ways: list[tuple[str, str | None, bool, int]] = [("Federated", None, False, seeds), ("Central", None, True, seeds)]
    ways += [(f"Only {site}", site, central, 1 if central else seeds) for central in (False, True) for site in sites]
    arguments = [
        {"site": site, "central": central, "seed": SEEDS * seed + repeat, "quick": quick}
        for _, site, central, count in ways
        for repeat in range(count)
    ]
    results = iter(workers.run([Task(out / short_digest(one), run_one, one) for one in arguments], progress_bar))
    return [{"label": label, "runs": [next(results) for _ in range(count)]} for label, _, _, count in ways]
