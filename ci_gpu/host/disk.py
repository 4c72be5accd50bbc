"""Reads how much room the working folder's disk has."""

from __future__ import annotations

import os
from contextlib import closing

from ci_gpu.model.disk import Disk
from ci_gpu.model.gpu import Unread
from ci_gpu.util.worker import Worker, WorkerDiedError

TIMEOUT = 5.0  # seconds


def of_working_folder() -> Disk | Unread:
    """A worker process asks, because a dead network mount never answers."""
    try:
        with closing(Worker()) as worker:
            return worker.call(_read, timeout=TIMEOUT)
    except TimeoutError:
        return Unread(f"the working folder's disk gave no answer in {TIMEOUT:g} s")
    except (OSError, WorkerDiedError) as error:
        return Unread(f"the working folder's disk cannot be read ({error})")


def _read() -> Disk:
    facts = os.statvfs(".")
    return Disk(os.getcwd(), facts.f_bavail * facts.f_frsize, facts.f_blocks * facts.f_frsize)
