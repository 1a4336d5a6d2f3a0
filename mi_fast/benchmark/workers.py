"""Runs jobs in fresh interpreters. A worker is this module run as a program, with its job on standard input.

`multiprocessing` would either fork a parent that may hold threads and CUDA state, or run the user's script again.
"""

import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

from mi_fast.benchmark.jobs import Job, Outcome
from mi_fast.runtime.console import progress
from mi_fast.runtime.errors import UserError

# Less input than this is read in about the time that workers take to start.
_BYTES_WORTH_A_WORKER = 32 << 20
# The largest jobs take over a gigabyte each, and a few of them decide the total time anyway.
_MOST_WORKERS = 8
_PARENT_CHECK_INTERVAL_S = 0.2


def run_jobs(label: str, jobs: Sequence[Job], workers: int | None) -> list[Outcome]:
    """The outcomes, in no fixed order. The first fault stops every worker."""
    if workers is None:
        workers = _default_workers(jobs)
    outcomes = []
    with progress(label, len(jobs)) as advance, _Pool(workers) as pool:
        if workers == 1 or len(jobs) == 1:
            finished = (job.run() for job in jobs)
        else:
            largest_first = sorted(jobs, key=lambda job: job.input_bytes(), reverse=True)
            futures = [pool.submit(pool.run_in_worker, job) for job in largest_first]
            finished = (future.result() for future in as_completed(futures))
        for outcome in finished:
            outcomes.append(outcome)
            advance()
    return outcomes


def _default_workers(jobs: Sequence[Job]) -> int:
    if sum(job.input_bytes() for job in jobs) < _BYTES_WORTH_A_WORKER:
        return 1
    return min(os.cpu_count() or 1, _MOST_WORKERS)


def _start_worker() -> subprocess.Popen[bytes]:
    # The worker imports from where this process does. `-P` keeps it from adding the working directory to that.
    import_path = os.pathsep.join(map(os.path.abspath, sys.path))
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": import_path},
        start_new_session=True,  # Ctrl-C then reaches only us. We stop the worker, and it prints no traceback.
    )


class _Pool(ThreadPoolExecutor):
    """Each thread waits on one worker process."""

    def __init__(self, workers: int) -> None:
        super().__init__(workers)
        self._processes: list[subprocess.Popen[bytes]] = []
        self._starting = threading.Lock()  # So that no worker starts after `shutdown` has killed the others.
        self._stopped = False

    def run_in_worker(self, job: Job) -> Outcome:
        with self._starting:
            if self._stopped:
                return Outcome()
            process = _start_worker()
            self._processes.append(process)
        request = (os.getpid(), job)
        output, _ = process.communicate(pickle.dumps(request))
        if process.returncode:
            raise UserError(
                f"a build worker ended with status {process.returncode}; if memory ran out, use fewer workers"
            )
        reply = pickle.loads(output)
        if isinstance(reply, Exception):
            raise reply
        return reply

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._starting:
            self._stopped = True
            for process in self._processes:
                process.kill()
        super().shutdown(wait, cancel_futures=True)


def _exit_when_orphaned(parent_pid: int) -> None:
    """A worker whose build was killed must not go on writing into a folder that the next build uses."""
    while os.getppid() == parent_pid:
        time.sleep(_PARENT_CHECK_INTERVAL_S)
    os._exit(1)


def _serve() -> None:
    """Runs one job, and replies with its outcome or with the fault that stopped it."""
    parent_pid, job = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_when_orphaned, args=(parent_pid,), daemon=True).start()
    try:
        reply = job.run()
    except (UserError, OSError) as error:
        reply = error
    pickle.dump(reply, sys.stdout.buffer)


if __name__ == "__main__":
    _serve()
