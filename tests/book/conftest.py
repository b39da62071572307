import pytest

from vastlib.sweeps.pool import WorkerPool


@pytest.fixture(autouse=True)
def train_in_process(monkeypatch):
    """Run a sweep's jobs in the test's process, to save the workers' import of torch."""

    def run_jobs(pool, jobs, report_progress):
        for job in jobs:
            job.run(lambda fraction: None)
        return {}

    monkeypatch.setattr(WorkerPool, "verify_jobs", lambda pool, jobs: None)
    monkeypatch.setattr(WorkerPool, "run_jobs", run_jobs)
