"""A bounded pool of worker processes. A worker that dies fails only its own job."""

import signal
import sys
import time
import traceback
from collections import deque
from collections.abc import Container, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from filelock import Timeout
from loky.backend import get_context

from vastlib.storage.files import StoreError
from vastlib.sweeps.allocator import tune_allocator
from vastlib.sweeps.job import Job, WorkerMismatchError
from vastlib.sweeps.progress import ProgressCallback

REPORT_INTERVAL_SECONDS = 0.3
LOCK_RETRY_SECONDS = 0.2
SHUTDOWN_TIMEOUT_SECONDS = 5.0
GPU_SHUTDOWN_TIMEOUT_SECONDS = 60.0  # a batch's checkpoint may have gigabytes

# A job's failures by run index, its error message, the store's error, or `None` if another sweep holds its runs.
_Outcome = dict[int, str] | str | StoreError | None


class WorkerPool:
    """Up to `worker_count` processes, which start on demand. One of them runs all exclusive GPU jobs, in turn.

    The standard executors do not fit: one dead worker breaks all of their futures, and they relay no progress.
    """

    def __init__(self, worker_count: int) -> None:
        self.worker_count = worker_count
        self._processes: dict[Any, Any] = {}  # by the connection to each
        self._gpu_connection: Any = None  # its worker holds a CUDA context and the compiled kernels

    def close(self) -> None:
        """Stop all workers."""
        for connection in self._processes:
            connection.close()  # a busy worker then writes a checkpoint and exits
        for connection, process in self._processes.items():
            process.join(
                GPU_SHUTDOWN_TIMEOUT_SECONDS if connection is self._gpu_connection else SHUTDOWN_TIMEOUT_SECONDS
            )
            if process.is_alive():
                process.terminate()
                process.join()
        self._processes.clear()

    def verify_jobs(self, jobs: Sequence[Job]) -> None:
        """Raise `ValueError` unless a worker can reproduce the user's code in each of `jobs`. Train nothing."""
        custom_jobs = [job for job in jobs if job.fingerprint]
        if failures := self.run_jobs(custom_jobs, lambda indices, fraction: None, verify_only=True):
            raise ValueError(f"No run was trained. {failures[min(failures)]}")

    def run_jobs(
        self, jobs: Sequence[Job], report_progress: ProgressCallback, verify_only: bool = False
    ) -> dict[int, str]:
        """Train `jobs` in order, and return the error message of each failed run, by index."""
        shared_jobs, exclusive_jobs = (deque(job for job in jobs if job.is_exclusive == flag) for flag in (False, True))
        failures: dict[int, str] = {}
        running: dict[Any, Job] = {}  # by connection

        def send_job(connection: Any, job: Job) -> None:
            running[connection] = job
            with suppress(ConnectionError):  # `_receive_message` reports a dead worker
                connection.send((job, verify_only))

        while shared_jobs or exclusive_jobs or running:
            if exclusive_jobs and self._gpu_connection not in running:
                if self._gpu_connection not in self._processes:
                    self._gpu_connection = self._find_idle_worker(running)
                send_job(self._gpu_connection, exclusive_jobs.popleft())
            while shared_jobs and len(running) < self.worker_count:
                send_job(self._find_idle_worker(running), shared_jobs.popleft())
            for connection in wait(list(running)):
                message = self._receive_message(connection)
                if isinstance(message, float):
                    report_progress(running[connection].runs, message)
                    continue
                job = running.pop(connection)
                if isinstance(message, StoreError):  # a full disk would fail every other job at its end
                    raise message
                if message is None:
                    (exclusive_jobs if job.is_exclusive else shared_jobs).append(job)
                    continue
                report_progress(job.runs, 1.0)
                if isinstance(message, str):
                    message = {index: message for index, run in job.runs.items() if not run.path.exists()}
                failures |= message
        return failures

    def _find_idle_worker(self, running: Container[Connection]) -> Connection:
        return next((idle for idle in self._processes if idle not in running), None) or self._start_worker()

    def _start_worker(self) -> Connection:
        context = get_context("loky")  # spawns a process without running the caller's script again
        connection, worker_connection = context.Pipe()
        # loky would resolve "" against the initial working directory, which a notebook may have left.
        import_paths = [str(Path(path).absolute()) for path in sys.path]
        process = context.Process(target=_serve_jobs, args=(worker_connection, import_paths))
        process.start()
        self._processes[connection] = process
        worker_connection.close()
        return connection

    def _receive_message(self, connection: Any) -> float | _Outcome:
        """Return the job's completed fraction or else its outcome."""
        try:
            return connection.recv()
        except (EOFError, ConnectionError):
            process = self._processes.pop(connection)
            connection.close()
            process.join()
            return f"The worker died with exit code {process.exitcode}."


def _serve_jobs(connection: Connection, import_paths: list[str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the parent closes the connection instead
    sys.path[:] = import_paths
    tune_allocator()
    report_time = 0.0

    def send_progress(fraction: float) -> None:
        nonlocal report_time
        if time.monotonic() - report_time > REPORT_INTERVAL_SECONDS:
            report_time = time.monotonic()
            connection.send(fraction)

    with suppress(EOFError, ConnectionError):
        while True:
            job, verify_only = connection.recv()
            outcome: _Outcome = {}
            try:
                if verify_only:
                    job.verify_environment()
                else:
                    outcome = job.run(send_progress)
            except Timeout:
                time.sleep(LOCK_RETRY_SECONDS)
                outcome = None
            except StoreError as error:
                outcome = error
            except WorkerMismatchError as error:
                outcome = str(error)
            except Exception:
                outcome = traceback.format_exc(limit=-3)
            connection.send(outcome)
