"""Federated offloading beside central training and each site's own policy."""

from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from pace_algos.discrete_sac import DiscreteSAC
from pace_algos.federated.offloading import OffloadJob
from pace_algos.federated.sites import DEFAULT_SITES, Sites
from pace_algos.jobs.federated import federate
from pace_algos.jobs.offload import SAC_ENVS
from pace_algos.offload.episodes import MO_ID
from pace_algos.vec_env import make_vec_env
from pace_algos.workers import Task, Workers

FEDERATED, CENTRAL, ALONE = "federated", "central", "alone"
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


def run_one(folder: Path, *, kind: str, site: str | None, seed: int, quick: bool) -> dict[str, Any]:
    """Train one policy, and give its cost ratio at every site."""
    options: dict[str, Any] = _QUICK if quick else {}
    job, rounds = OffloadJob(**options), 2 if quick else OffloadJob.default_rounds
    steps, costs = rounds * job.round_steps * (1 if site else len(job.names)), {}
    if kind == CENTRAL:
        policy = train_centrally(steps, seed, job.site_settings).policy
    else:
        sites = {site: DEFAULT_SITES[site]} if site else None
        trained = federate(rounds=rounds, seed=seed, out=folder / "run", sites=sites, score_every=rounds, **options)
        policy = trained.model.policy()  # type: ignore[operator]
        costs = {key: trained.history[-1][key] for key in ("uploads", "uplink_bytes")}
    ratios = job.compare(policy, 2 if quick else EPISODES)
    return {"seed": seed, "steps": steps, **costs, "cost_ratio": {name: ratio.mean for name, ratio in ratios.items()}}


def run(out: Path, seed: int, quick: bool, workers: Workers, progress_bar: bool) -> list[dict[str, Any]]:
    """A row for each way of training, with its `runs`. A site alone trains as it does in the federation."""
    seeds = range(seed, seed + 1) if quick else range(SEEDS * seed, SEEDS * (seed + 1))
    ways = [
        (FEDERATED, None),
        (CENTRAL, None),
        *((ALONE, site) for site in list(DEFAULT_SITES)[: 1 if quick else None]),
    ]
    tasks = [
        Task(out / f"{site or kind}-seed{one}", run_one, {"kind": kind, "site": site, "seed": one, "quick": quick})
        for kind, site in ways
        for one in seeds
    ]
    results = iter(workers.run(tasks, progress_bar))
    return [{"kind": kind, "site": site, "runs": [next(results) for _ in seeds]} for kind, site in ways]
