"""Gitea's and Forgejo's runners, and `act`. They are known only so that their steps are spared."""

from __future__ import annotations

from ci_gpu.model.process import Container, Process
from ci_gpu.ownership.ci.system import CiSystem


class Gitea(CiSystem):
    """Its jobs have no id, so nothing of theirs is proved to be a leftover."""

    programs = "act|act_runner|forgejo-runner"
    shows_jobs_end = False

    def absence_means_ended(self, subject: Process | Container, me: Process) -> bool:
        """Between two steps a job has no process."""
        return False
