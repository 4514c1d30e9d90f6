"""The PettingZoo view of `MEC-AoI-v0`."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from pace_envs.aoi.envs import AoIEnv


class AoIParallelEnv(ParallelEnv):
    """`AoIEnv` with the users as agents `user_0`, `user_1`, …, who share the reward. It takes the same settings.

    An agent submits its own priority for each server type, and observes its own entries of the observation.
    Its info holds its `age` and the shared `cost`. `state()` is the whole observation, which schedulers can read.
    """

    metadata = {**AoIEnv.metadata, "name": "mec_aoi_v0"}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None, **settings: Any):
        self.single = AoIEnv(render_mode, **settings)
        self.settings = self.single.settings
        self.render_mode = render_mode
        self.state_space = self.single.observation_space
        self.possible_agents = [f"user_{user}" for user in range(self.settings.num_users)]
        self.agents: list[str] = []
        self._names = frozenset(self.possible_agents)
        # Each agent has spaces of its own, so that they can be seeded apart. They are slow to make, hence lazy.
        self._spaces: dict[str, tuple[spaces.Box, spaces.Box]] = {}

    def _spaces_of(self, agent: str) -> tuple[spaces.Box, spaces.Box]:
        if agent not in self._spaces:
            if agent not in self._names:
                raise KeyError(f"There is no agent {agent!r}; they run from user_0 to {self.possible_agents[-1]}.")
            self._spaces[agent] = self.settings.observation_space_for(1), self.settings.action_space_for(1)
        return self._spaces[agent]

    def observation_space(self, agent: str) -> spaces.Box:
        return self._spaces_of(agent)[0]

    def action_space(self, agent: str) -> spaces.Box:
        return self._spaces_of(agent)[1]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[dict, dict]:
        observation, info = self.single.reset(seed=seed, options=options)
        self.agents = list(self.possible_agents)
        ages = zip(self.agents, info["age"].tolist(), strict=True)
        # TorchRL takes the keys of all later infos from this one. No slot is in use yet.
        return self._split(observation), {agent: {"age": age, "cost": 0.0} for agent, age in ages}

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        if not self.agents:
            raise gym.error.ResetNeeded("No episode is running: call reset() before step().")
        observation, reward, _, truncated, info = self.single.step(self._join(actions))
        agents, cost = self.possible_agents, info["cost"]
        if truncated:
            self.agents = []
        return (
            self._split(observation),
            dict.fromkeys(agents, reward),
            dict.fromkeys(agents, False),
            dict.fromkeys(agents, truncated),
            {agent: {"age": age, "cost": cost} for agent, age in zip(agents, info["age"].tolist(), strict=True)},
        )

    def _join(self, actions: dict[str, Any]) -> np.ndarray:
        if actions.keys() != self._names:
            odd = min(map(str, actions.keys() ^ self._names))
            raise ValueError(f"Expected one action for each agent, but {odd!r} is missing or is not an agent.")
        types = self.settings.num_types
        try:
            return np.array([actions[agent] for agent in self.possible_agents]).reshape(len(actions) * types)
        except ValueError as error:
            raise ValueError(f"Each agent's action must have the shape ({types},).") from error

    def _split(self, observation: np.ndarray) -> dict[str, np.ndarray]:
        agents = self.possible_agents
        return dict(zip(agents, observation.reshape(-1, len(agents)).T.copy(), strict=True))

    def state(self) -> np.ndarray:
        return np.asarray(self.single.simulator.observations(0))

    def render(self) -> np.ndarray | None:
        return self.single.render()
