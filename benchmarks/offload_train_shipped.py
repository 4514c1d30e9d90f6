"""Train a shipped offloading policy again and put it in the package. It resumes if interrupted.

Usage: python benchmarks/offload_train_shipped.py WORKING_FOLDER ID
"""

import sys
from pathlib import Path

import numpy as np
from offload_sites import generated_tasks, random_site, recorded_tasks
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.utils import LinearSchedule

from pace_algos import PolicySearch, load_policy, make_vec_env, save_policy, train
from pace_algos.families.offload.episodes import CONSTRAINED_ID, MO_ID
from pace_algos.families.offload.scorer import STANDARD_WEIGHTS
from pace_algos.runs.policy_files import read_about
from pace_algos.runs.shipped import SHIPPED_FOLDER
from pace_envs.offload.observation import LAYOUT

STEPS, MENDING_STEPS = 500_000_000, 200_000_000
USUAL_SITE = {"num_edges": 6, "max_edges": 6}
SHORT, LONG, LOGGED = (generated_tasks, 100, 63), (generated_tasks, 1500, 47), (recorded_tasks, 1500, 47)


class SearchOverSites(PolicySearch):
    """Each update combines the usual site with random ones. Those on which Greedy is ahead count the most."""

    usual_share = 1.5

    def gradient(self, env=None):
        generator = np.random.default_rng([self.seed, self.num_timesteps, 1])
        total = self.usual_share * self.on_site(USUAL_SITE, generator.choice([*STANDARD_WEIGHTS, 1.0], 256))
        kinds = [SHORT, SHORT] + [LOGGED if self._n_updates % 8 > 1 else LONG] * (self._n_updates % 2)
        return total + sum(self.on_random_site(kind, generator) for kind in kinds)

    def on_random_site(self, kind, generator):
        draw_tasks, tasks, episodes = kind
        site = random_site(generator) | draw_tasks(generator) | {"num_tasks": tasks}
        weight = generator.choice(STANDARD_WEIGHTS) if generator.random() < 0.7 else generator.random() ** 2
        gradient = self.on_site(site, np.full(episodes, weight))
        env, seed, _ = self.played[0]
        greedy = super()._returns(env, np.zeros((1, len(gradient)), dtype=np.float32), seed, [])
        self.ratio = np.mean([returns for *_, returns in self.played]) / greedy.mean()
        return np.interp(self.ratio, [0.98, 1.0, 1.02], [0.5, 1.0, 3.0]) * (1 if kind == SHORT else 2) * gradient

    def on_site(self, site, weights):
        env, self.played = make_vec_env(MO_ID, len(weights), histogram_bins=1, **site), []
        for index, weight in enumerate(weights):
            env.simulator.set_preference(index, weight)
        return super().gradient(env)

    def _returns(self, env, population, seed, met):
        self.played.append((env, seed, super()._returns(env, population, seed, met)))
        return self.played[-1][2]

    def _excluded_save_params(self):
        return [*super()._excluded_save_params(), "played"]


class Mending(SearchOverSites):
    """A site on which Greedy was ahead comes back, with other episodes, until it is not."""

    usual_share = 6  # As much as the others together, which now pull harder.

    def on_random_site(self, kind, generator):
        lost = vars(self).setdefault("lost", {}).setdefault(f"{kind[0].__name__} {kind[1]}", [])
        seeds = [int(generator.integers(2**62))]
        if lost and (kind == SHORT or generator.random() < 0.6):
            again = lost.pop(generator.integers(len(lost)))
            seeds = [*seeds, again] if kind == SHORT else [again]
        total = 0
        for seed in seeds:
            total += super().on_random_site(kind, np.random.default_rng(seed))
            if self.ratio > 1.008:
                lost.append(seed)
        return total


def learned(learner, folder: Path, steps: int, start=None, **options):
    env, saved = make_vec_env(MO_ID), sorted(folder.glob("*.zip"), key=lambda file: file.stat().st_mtime)
    model = learner.load(saved[-1], env) if saved else learner("OffloadPolicy", env, **options)
    if start and not saved:
        model.policy.load_state_dict(start.state_dict())
    model.learn(steps - model.num_timesteps, CheckpointCallback(1_000_000, str(folder)), reset_num_timesteps=False)
    return model.policy


def searched(folder: Path):
    if not (folder / "policy.json").exists():
        save_policy(learned(SearchOverSites, folder, STEPS, seed=0), folder)
    rate = LinearSchedule(0.008, 0.0, 1.0)
    policy = learned(Mending, folder / "mending", MENDING_STEPS, load_policy(folder), seed=1, learning_rate=rate)
    return policy, {"env_id": MO_ID, "algorithm": "policy-search", "steps": STEPS + MENDING_STEPS}


def under_a_budget(folder: Path):
    run = train(CONSTRAINED_ID, out=folder, progress_bar=True)
    policy = run.policy()
    policy.cost_limit = None  # It runs on any site, and is judged by that site's own limit.
    return policy, {**read_about(run.folder), "not_for": ["deadline"]}


if __name__ == "__main__":
    env_id = sys.argv[2]
    policy, about = {MO_ID: searched, CONSTRAINED_ID: under_a_budget}[env_id](Path(sys.argv[1], env_id))
    policy.observation_layout = LAYOUT  # It reads no histogram, so it fits any width.
    save_policy(policy, SHIPPED_FOLDER / env_id, about=about, overwrite=True)
