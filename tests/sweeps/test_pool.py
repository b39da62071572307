import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psutil
import pytest
from filelock import FileLock
from sweep_helpers import ScriptedJob, wait_until

from vastlib.storage.files import StoreError
from vastlib.sweeps.pool import WorkerPool


def run_jobs(jobs, worker_count=1):
    with closing(WorkerPool(worker_count)) as pool:
        return pool.run_jobs(jobs, lambda indices, fraction: None)


def has_exited(process_id):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(process_id).status() == psutil.STATUS_ZOMBIE
    return True


def test_exception_or_dead_worker_fails_only_its_own_job(tmp_path):
    jobs = [ScriptedJob(tmp_path / str(i), action) for i, action in enumerate(["raise", "succeed", "die", "succeed"])]
    failures = run_jobs(jobs)
    assert failures.keys() == {"0", "2"}
    assert "RuntimeError: scripted failure" in failures["0"] and "exit code -9" in failures["2"]
    assert [job.path.exists() for job in jobs] == [False, True, False, True]


def test_workers_are_bounded_reused_and_stopped(tmp_path):
    jobs = [ScriptedJob(tmp_path / str(i)) for i in range(6)]
    assert run_jobs(jobs, worker_count=2) == {}
    process_ids = {int(job.path.read_text()) for job in jobs}
    assert len(process_ids) == 2 and all(map(has_exited, process_ids))


def test_gpu_jobs_share_one_worker_while_cpu_jobs_use_the_others(tmp_path):
    jobs = [ScriptedJob(tmp_path / str(i), is_exclusive=i < 4) for i in range(5)]
    assert run_jobs(jobs, worker_count=3) == {}
    *gpu_process_ids, cpu_process_id = (job.path.read_text() for job in jobs)
    assert len(set(gpu_process_ids)) == 1 and cpu_process_id not in gpu_process_ids


def test_store_error_stops_the_remaining_jobs(tmp_path):
    with pytest.raises(StoreError, match="No space"):
        run_jobs([ScriptedJob(tmp_path / "first", "fill disk"), ScriptedJob(tmp_path / "second")])
    assert not (tmp_path / "second.attempted").exists()


def test_locked_job_is_retried_after_the_others(tmp_path):
    locked, free = ScriptedJob(tmp_path / "locked"), ScriptedJob(tmp_path / "free")
    with ThreadPoolExecutor(1) as executor:
        with FileLock(tmp_path / "locked.lock"):
            future = executor.submit(run_jobs, [locked, free])
            wait_until(free.path.exists)
            assert not locked.path.exists()
        assert future.result() == {} and locked.path.exists()


def test_worker_exits_when_its_parent_is_killed(tmp_path):
    path = tmp_path / "worker"
    source = (
        "import pathlib, sys, sweep_helpers, vastlib.sweeps.pool as pool\n"
        "pool.WorkerPool(1).run_jobs([sweep_helpers.ScriptedJob(pathlib.Path(sys.argv[1]), 'loop')], max)"
    )
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([sys.executable, "-c", source, path], env=variables) as parent:
        try:
            wait_until(lambda: path.exists() and path.read_text())
        finally:
            parent.kill()
    wait_until(lambda: has_exited(int(path.read_text())))
