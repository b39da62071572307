import importlib
import sys
import textwrap

import pytest

from vastlib.sweeps import runner


@pytest.fixture
def in_process_pool(monkeypatch):
    """Run jobs in the test's process, to save the workers' import of torch. Ctrl-C comes after `job_limit` jobs."""

    class InProcessPool:
        job_limit = float("inf")

        def __init__(self, worker_count):
            pass

        def close(self):
            pass

        def verify_jobs(self, jobs):
            pass

        def run_jobs(self, jobs, report_progress):
            failures = {}
            for job in jobs:
                if InProcessPool.job_limit == 0:
                    raise KeyboardInterrupt
                InProcessPool.job_limit -= 1
                failures |= job.run(lambda fraction, job=job: report_progress(job.runs, fraction))
            return failures

    monkeypatch.setattr(runner, "WorkerPool", InProcessPool)
    return InProcessPool


@pytest.fixture
def create_module(tmp_path, monkeypatch):
    """Return a function that writes a module of the user's, and imports it."""
    monkeypatch.syspath_prepend(tmp_path)
    names = []

    def write_and_import(name, source):
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        importlib.invalidate_caches()
        names.append(name)
        return importlib.import_module(name)

    yield write_and_import
    for name in names:
        sys.modules.pop(name, None)


@pytest.fixture
def user_environments(create_module):
    """A module whose environment has 2 steps, each with the team reward `SCALE * Constant.reward`."""
    return create_module(
        "user_environments",
        """
        from gymnasium.spaces import Discrete
        from pettingzoo import ParallelEnv

        SCALE = 1.0

        class Constant(ParallelEnv):
            possible_agents, metadata, reward = ["a", "b"], {}, 1.0

            def observation_space(self, agent):
                return Discrete(2)

            def action_space(self, agent):
                return Discrete(2)

            def reset(self, seed=None, options=None):
                self.agents, self.time = list(self.possible_agents), 0
                return self.broadcast(0), self.broadcast({})

            def broadcast(self, value):
                return dict.fromkeys(self.possible_agents, value)

            def step(self, actions):
                self.time += 1
                self.agents = self.agents if self.time < 2 else []
                return tuple(map(self.broadcast, (0, SCALE * self.reward, not self.agents, False, {})))
        """,
    )
