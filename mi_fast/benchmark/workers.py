"""Runs jobs in fresh interpreters.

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


def run_jobs(label: str, jobs: Sequence[Job], workers: int | None) -> list[Outcome]:
    """The outcomes, in no fixed order. The first fault stops every worker."""
    sizes = [job.input_bytes() for job in jobs]
    if workers is None:
        workers = min(os.cpu_count() or 1, _MOST_WORKERS) if sum(sizes) >= _BYTES_WORTH_A_WORKER else 1
    largest_first = [job for _, job in sorted(zip(sizes, jobs), key=lambda pair: -pair[0])]
    outcomes = []
    with progress(label, len(jobs)) as advance, _Pool(workers) as pool:
        if workers == 1 or len(jobs) == 1:
            finished = (job.run() for job in jobs)
        else:
            finished = (each.result() for each in as_completed([pool.submit(pool.call, job) for job in largest_first]))
        for outcome in finished:
            outcomes.append(outcome)
            advance()
    return outcomes


class _Pool(ThreadPoolExecutor):
    """Each thread waits on one worker process."""

    def __init__(self, workers: int) -> None:
        super().__init__(workers)
        self._processes: list[subprocess.Popen[bytes]] = []
        self._starting = threading.Lock()
        self._stopped = False

    def call(self, job: Job) -> Outcome:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        with self._starting:
            if self._stopped:
                return Outcome()
            command = [sys.executable, "-P", "-m", __name__]
            # In a session of its own, a worker is stopped by us on Ctrl-C and prints no traceback.
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, start_new_session=True
            )
            self._processes.append(process)
        reply, _ = process.communicate(pickle.dumps((os.getpid(), job)))
        if process.returncode:
            raise UserError(
                f"a build worker ended with status {process.returncode}; if memory ran out, use fewer workers"
            )
        outcome = pickle.loads(reply)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._starting:
            self._stopped = True
            for process in self._processes:
                process.kill()
        super().shutdown(wait, cancel_futures=True)


def _exit_without(parent: int) -> None:
    """A worker whose build was killed must not go on writing into a folder that the next build uses."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def _serve() -> None:
    parent, job = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_without, args=(parent,), daemon=True).start()
    try:
        reply = job.run()
    except (UserError, OSError) as error:
        reply = error
    pickle.dump(reply, sys.stdout.buffer)


if __name__ == "__main__":
    _serve()
