"""Small constrained problems with known answers."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from scipy.optimize import linprog

from pace_algos.common.vec_env import SimulatorVecEnv
from pace_envs.simulator import BatchSimulator
from pace_envs.vector_env import SimulatorVectorEnv

# A machine is cool, warm or hot, and can rest, work or rush. Arrays are (state, action).
REWARDS = np.array([[0.0, 0.6, 1.0], [0.0, 0.5, 1.0], [0.1, 0.2, 0.6]])
COSTS = np.array([[0.0, 0.1, 0.6], [0.0, 0.3, 0.9], [0.0, 0.8, 1.0]])
TRANSITIONS = np.array(
    [
        [[1.0, 0.0, 0.0], [0.7, 0.3, 0.0], [0.3, 0.6, 0.1]],
        [[0.8, 0.2, 0.0], [0.1, 0.7, 0.2], [0.0, 0.5, 0.5]],
        [[0.4, 0.5, 0.1], [0.0, 0.2, 0.8], [0.0, 0.0, 1.0]],
    ]
)
START = np.full(3, 1 / 3)


class Machine(BatchSimulator):
    def __init__(self, num_envs):
        super().__init__(num_envs, spaces.Discrete(3), spaces.Discrete(3))
        self.observation = np.zeros(num_envs, dtype=np.int64)
        self.info = {"cost": np.zeros(num_envs)}

    def reset(self, indices, options=None):
        self.observation[indices] = self.generators[0].integers(3, size=len(indices))

    def step(self):
        at = (self.observation, self.actions)
        self.reward[:], self.info["cost"][:] = REWARDS[at], COSTS[at]
        draws = self.generators[0].random((self.num_envs, 1))
        self.observation[:] = (draws > TRANSITIONS[at].cumsum(axis=1)[:, :-1]).sum(axis=1)

    def render(self, index):
        raise NotImplementedError


def machines(horizon, n_envs=32):
    return SimulatorVecEnv(SimulatorVectorEnv(Machine(n_envs), max_episode_steps=horizon))


class FrozenLake(BatchSimulator):
    """Gymnasium's FrozenLake-v1, from its own table. Falling into a hole costs 1."""

    HOLES, GOAL, STEPS = (5, 7, 11, 12), 15, 100

    def __init__(self, num_envs):
        super().__init__(num_envs, spaces.Discrete(16), spaces.Discrete(4))
        self.observation, self.info = np.zeros(num_envs, dtype=np.int64), {"cost": np.zeros(num_envs)}
        self.moves = np.zeros((16, 4, 16))
        for state, by_action in gym.make("FrozenLake-v1").unwrapped.P.items():
            for action, outcomes in by_action.items():
                for chance, following, *_ in outcomes:
                    self.moves[state, action, following] += chance

    def reset(self, indices, options=None):
        self.observation[indices] = 0

    def step(self):
        edges = self.moves[self.observation, self.actions].cumsum(axis=1)[:, :-1]
        self.observation[:] = (self.generators[0].random((self.num_envs, 1)) > edges).sum(axis=1)
        self.reward[:], self.info["cost"][:] = self.observation == self.GOAL, np.isin(self.observation, self.HOLES)
        self.terminated[:] = self.reward + self.info["cost"] > 0

    def render(self, index):
        raise NotImplementedError

    def vec_env(self):
        return SimulatorVecEnv(SimulatorVectorEnv(self, max_episode_steps=self.STEPS))

    def chances_of_goal_and_hole(self, probabilities):
        ends = np.linalg.matrix_power(np.einsum("sa,san->sn", probabilities, self.moves), self.STEPS)[0]
        return ends[self.GOAL], ends[list(self.HOLES)].sum()


def exact_return_and_cost(probabilities, horizon):
    """Of the stationary policy with these (state, action) probabilities."""
    states, visits = START, np.zeros((3, 3))
    for _ in range(horizon):
        pairs = states[:, None] * probabilities
        visits += pairs
        states = np.einsum("sa,sat->t", pairs, TRANSITIONS)
    return (visits * REWARDS).sum(), (visits * COSTS).sum()


def best_return(horizon, limit):
    """The LP over the chances of each (step, state, action). Its optimum may use the clock, which learners lack."""
    leaving = np.kron(np.eye(3), np.ones(3))
    arriving = TRANSITIONS.reshape(9, 3).T
    flow = np.kron(np.eye(horizon), leaving) - np.kron(np.eye(horizon, k=-1), arriving)
    starts = np.concatenate([START, np.zeros(3 * horizon - 3)])
    solution = linprog(-np.tile(REWARDS.ravel(), horizon), [np.tile(COSTS.ravel(), horizon)], [limit], flow, starts)
    assert solution.success
    return -solution.fun


class Throttle(gym.Env):
    """Reward is the action and cost its positive part, unless `reward` or `cost` fixes them."""

    observation_space = spaces.Box(-1, 1, (2,), dtype=np.float32)
    action_space = spaces.Box(-1, 1, (1,), dtype=np.float32)

    def __init__(self, length=10, terminates=False, reward=None, cost=None):
        self.length, self.terminates, self.reward, self.cost = length, terminates, reward, cost

    def _observe(self):
        return self.np_random.uniform(-1, 1, 2).astype(np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._observe(), {}

    def step(self, action):
        self.steps += 1
        over = self.steps >= self.length
        reward = float(action[0]) if self.reward is None else self.reward
        cost = max(float(action[0]), 0.0) if self.cost is None else self.cost
        return self._observe(), reward, over and self.terminates, over and not self.terminates, {"cost": cost}


class MaskedBandit(gym.Env):
    """Action k pays k and costs k / 10. Two of five actions are legal, and an illegal one raises."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(5)

    def __init__(self, strict=True):
        self.strict = strict

    def _draw(self):
        self.mask = np.zeros(5, dtype=np.int8)
        self.mask[self.np_random.choice(5, 2, replace=False)] = 1
        return {"action_mask": self.mask}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return 0, self._draw()

    def step(self, action):
        if self.strict and not self.mask[action]:
            raise RuntimeError("A masked action was taken.")
        self.steps += 1
        return self.steps % 2, float(action), False, self.steps >= 5, {"cost": action / 10, **self._draw()}
