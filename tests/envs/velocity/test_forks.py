"""A fork copies none of a batch's threads. Each case is a program of its own, so that a hang can be ended."""

import os
import signal
import subprocess
import sys

import pytest

pytest.importorskip("mujoco")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Forking is safe on Linux only.")

BATCHES = """
import gc, os, sys
import gymnasium as gym
from gymnasium.utils.env_checker import data_equivalence

def play(envs):
    return [envs.step(envs.action_space.sample()) for _ in range(30)]

for robot in "Hopper", "Ant", "Humanoid":
    envs, twin = (gym.make_vec(f"pace_envs:Safe-{robot}-Velocity-v0", 4, num_threads=2) for _ in range(2))
    for one in envs, twin:
        one.reset(seed=0)
        one.action_space.seed(0)
        play(one)
    expected = play(twin), twin.reset()
    for case in "leave", "drop", "reset", "go on", "fork again":
        if os.fork() == 0:
            if case == "drop":
                del envs, twin, one
                gc.collect()
            if case == "reset":
                assert data_equivalence(envs.reset(seed=1), twin.reset(seed=1), exact=True)
            if case in ("go on", "fork again"):
                steps = play(envs)
                if case == "fork again" and os.fork():
                    assert os.wait()[1] == 0
                assert data_equivalence((steps, envs.reset()), expected, exact=True)
            sys.exit()  # Unlike multiprocessing's children, this frees all objects.
        assert os.wait()[1] == 0, (robot, case)
    assert data_equivalence((play(envs), envs.reset()), expected, exact=True)
"""

TRAINING = """
import gc, multiprocessing
import gymnasium as gym
from stable_baselines3.common.vec_env import SubprocVecEnv
from pace_algos import PCPO, make_vec_env

HOPPER = "Safe-Hopper-Velocity-v0"
model = PCPO("MlpPolicy", make_vec_env(HOPPER, 4, num_threads=2), rollout_size=128).learn(128)
child = multiprocessing.get_context("fork").Process(target=model.learn, args=[128])
child.start()
child.join()
assert child.exitcode == 0

def make():
    globals().pop("model")
    gc.collect()
    return gym.make(HOPPER)

del child
workers = SubprocVecEnv([make, make], start_method="fork")
PCPO("MlpPolicy", workers, rollout_size=128).learn(128)
workers.close()
"""


@pytest.mark.parametrize("program", [BATCHES, TRAINING], ids=["batches", "training"])
def test_a_forked_child_goes_on_with_a_threaded_batch_or_drops_it(program):
    with subprocess.Popen([sys.executable, "-c", program], process_group=0) as process:
        try:
            assert process.wait(180) == 0
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise
