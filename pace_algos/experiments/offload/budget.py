"""How much each part of `pace reproduce offload` gets."""

from dataclasses import dataclass

from pace_algos.families.offload import SAC, SEARCH, UNDER_A_LIMIT
from pace_algos.families.offload.scorer import STANDARD_WEIGHTS


@dataclass(frozen=True)
class Budget:
    """Steps are transitions."""

    weights: tuple[float, ...] = STANDARD_WEIGHTS
    episodes: int = 1000
    hindsight_episodes: int = 20
    tuning_episodes: int = 200
    curve_episodes: int = 40
    sac_steps: int = SAC.steps
    steps_per_preference: int = SAC.steps // 2
    search_steps: int = SEARCH.steps
    ppo_steps: int = 6_000_000
    constrained_steps: int = UNDER_A_LIMIT.steps
    bandit_steps: int = 100_000
    table_steps: int = 1_000_000
    price_tasks: int = 60_000_000
    mix_steps: int = 20
    annealing_moves: int = 10_000
    long_annealing_moves: int = 200_000
    generations: int = 200
    task_scale: float = 1.0


QUICK = Budget(
    weights=(0.1, 0.9),
    episodes=3,
    hindsight_episodes=1,
    tuning_episodes=3,
    curve_episodes=2,
    sac_steps=1024,
    steps_per_preference=1024,
    search_steps=1024,
    ppo_steps=512,
    constrained_steps=512,
    bandit_steps=256,
    table_steps=256,
    price_tasks=1000,
    mix_steps=1,
    annealing_moves=100,
    long_annealing_moves=300,
    generations=2,
    task_scale=0.01,
)
