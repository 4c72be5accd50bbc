"""Puts each ownership rule's evidence into words."""

from __future__ import annotations

from ci_gpu.ownership.evidence import Judgement

# {it} is the process or container that shows the evidence, and {job} the running job that it concerns.
WORDS = {
    # Protected
    "pid-1": "it is PID 1",
    "this-tool": "it is this tool, or started it",
    "ci-agent": "it is a CI agent, or started one",
    "container-shim": "it is a container's shim",
    "gpu-daemon": "it is one of the GPU's own daemons",
    "display-server": "it is a display server",
    "home-container": "this tool or a CI agent lives in it",
    "keep-label": "{it} has the label gpu-hygiene.keep",
    "protect-option": "{it} matches --protect",
    # Proofs
    "finished-job": "{it} is this job's, whose work is over",
    "job-cgroup": "{it} is in the cgroup of a Slurm job that has no step daemon left",
    "job-id": "{it} carries an ended job's id, where that job ran",
    "orphaned-worker": "{it} is a worker whose launcher is dead, where an agent's jobs run",
    "orphan-in-unit": "{it} is an orphan that an ended job left in its agent's service",
    "ci-label": "{it} has the label that the CI system gives an ended job's containers",
    "ci-network": "{it} is on the network that the CI system made for an ended job",
    "container-job-id": "{it} was given an ended job's id",
    "work-folder-mount": "{it} mounts a runner's work folder, and began during a job that has ended",
    # Live
    "running-job": "{it} belongs to {job}",
    "attached-job": "{it} belongs to {job}, and is attached to the container",
    "began-during-job": "{it} began during {job}",
    # In doubt
    "engine-silent": "{it} may be marked to be kept, and its engine does not say",
    "hidden-visitor": "someone that we cannot see may be in the container",
    "hidden-container": "we cannot see what runs in the container",
    "unreadable-environment": "{it} cannot be read, and so may be marked to be kept",
    "holds-protected": "{it} is protected, and would be stopped with the container",
    "began-during-cleanup": "{it} began while we were ending leftovers, and may be theirs or that of {job}",
    "old-id-in-new-job": "{it} has an earlier job's id, but began during {job}",
    "began-during-scan": "{it} began while we were scanning",
    "no-sign-of-end": "{it} is from a job whose CI system does not show whether it has ended",
    "agent-hidden": "{it} is from a job whose agent cannot be seen from here",
    "job-shows-no-id": "{it} may be from {job}, whose id cannot be read just now",
    "later-stage": "{it} may be from an earlier stage of {job}",
    "between-stages": "{it} may be from a job that is between two stages",
    "serves-newer-job": "{it} began during {job}, for which an older server may have started it",
    "guest-of-hidden-job": "{it} carries the id of another job, which may be running where we cannot see",
    "entered-during-job": "{it} entered the container during {job}",
    "restarted-during-job": "{it} was started again during {job}",
    "living-parent": "{it} is still its parent, and is no job's shell",
    "during-calling-job": "{it} began during the job that called this host",
    "container-during-job": "{job} may have started {it}",
    "container-of-unknown-job": "{it} may be working for a job that cannot be seen from here",
    "job-server": "{it} began during {job}, for which an older server may have started it",
    "orphan-during-job": "{job} may have started {it}",
    "orphan-of-unseen-job": "{it} may be from a running job that cannot be seen from here",
    "orphan-of-unknown-job": "{it} may be from a running job of a CI system that we do not know",
    "job-elsewhere": "{it} has a job's variables, and that job may be running on another host or in another CI system",
    # Foreign
    "kept": "{it} was kept on purpose, by the variables that it was started with",
    "restart-policy": "{it} was deployed: it has a restart policy",
    "terminal": "{it} runs on someone's terminal",
    "ssh-session": "{it} runs in someone's ssh session",
    "attached-client": "{it} is using the container, and no job started that",
    "started-by-hand": "{it} was started again, and no log shows that a job did that",
    "overwritten-environment": "{it} has overwritten its environment, which may have had a mark to keep it",
    "no-proof": "nothing proves that a CI job started it",
    # Monitor
    "no-context": "it has device files, but no context, queue or memory",
}


def words(judgement: Judgement, pid: int = 0) -> str:
    """Says why the process with this PID has its class or, without a PID, why the container has."""
    rule, clue = judgement.evidence
    it = "it" if clue.pid == pid else f"pid {clue.pid}" if clue.pid else "its container"
    return WORDS[rule].format(it=it, job=clue.job)
