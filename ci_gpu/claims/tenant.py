"""Whose a claim is, and whether that job or shell still lives."""

from __future__ import annotations

from ci_gpu.model.claim import Claim, Tenant
from ci_gpu.model.process import Process
from ci_gpu.ownership.ci import SYSTEMS, is_from_ci, job_link
from ci_gpu.ownership.ci.listener import registration
from ci_gpu.ownership.context import Context
from ci_gpu.ownership.jobs import Job

# These start a command and end with it, so the caller is further up.
WRAPPERS = ("sudo", "doas", "su", "runuser", "timeout", "time", "env", "nice", "flock", "uv", "uvx", "pipx", "poetry")
ON_THE_HOST = (
    "Claim on the host instead, as with `gpu-hygiene hook install --claim N`, or give the job GPUs of its own."
)


class RefusedError(Exception):
    """No claim can be made from here."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause)
        self.remedy = remedy


def ours(context: Context) -> Tenant:
    """Gives the job that we run in or, outside CI, our caller. Raises RefusedError if its end would not be seen."""
    table, me = context.table, context.table.me
    if table.visibility.contained or me.container_id or me.pod:
        raise RefusedError(
            "this is a container, from which the host's other jobs and claims cannot be seen", ON_THE_HOST
        )
    if not table.visibility.complete:
        raise RefusedError("other users' processes are hidden, and so their jobs", "Set --sudo.")
    for job in context.jobs.own:
        if job.top and job.system.shows_jobs_end:
            return _of_job(job, job.top, me)
    if context.jobs.own or is_from_ci(me.env):
        remedy = "Give the job GPUs of its own. To claim only for this step's shell, run the command under `env -i`."
        raise RefusedError("the end of this job would not be seen from here", remedy)
    caller = next((each for each in table.lineage(me)[1:] if each.name not in WRAPPERS), None)
    if not caller or caller.pid == 1 or caller.name == "systemd":
        raise RefusedError("no job or shell called this command", "Call it from the shell that does the work.")
    return Tenant(f"{caller.user or 'a user'}'s {caller.name} (pid {caller.pid})", *caller.key)


def _of_job(job: Job, top: Process, me: Process) -> Tenant:
    """Every user can read a claim, so it names neither the repository nor the workflow."""
    link, runner = job_link(me.env), job.agent and registration(job.agent).name
    label = (link.label if link else f"a {job.system.job_noun}") + (f" on runner {runner}" if runner else "")
    if job.system.has_one_top:
        return Tenant(label, *top.key)
    # Under sudo, only the job's other processes still have its id.
    ids = [each.value for each in job.ids if each.system is job.system]
    if job_id := job.system.job_id(me.env) or (ids[0] if len(ids) == 1 else ""):
        return Tenant(label, system=type(job.system).__name__, job_id=job_id)
    raise RefusedError("this job's id is not in its variables", f"Leave {job.system.id_variable} set.")


def possible_jobs(claim: Claim, context: Context) -> list[Job]:
    """For a tenant that has no one process. A job that shows no id, as another user's does not, may be this one."""
    jobs = (job for job in context.jobs.running if type(job.system).__name__ == claim.tenant.system)
    return [job for job in jobs if _has_id(job, claim.tenant) or not job.ids]


def has_stages(claim: Claim) -> bool:
    """Whether its job has no process for a moment between two stages."""
    return any(system.has_stages for system in SYSTEMS if type(system).__name__ == claim.tenant.system)


def _has_id(job: Job, tenant: Tenant) -> bool:
    return type(job.system).__name__ == tenant.system and any(each.value == tenant.job_id for each in job.ids)


def claim_of(process: Process, claims: tuple[Claim, ...], context: Context) -> Claim | None:
    """Gives the claim of the job that the process is in, or else of the nearest shell above it."""
    jobs = context.jobs.own if process is context.table.me else context.jobs.of(process)
    tops = [job.top for job in jobs if job.top] if jobs else context.table.lineage(process)
    by_process = (claim for top in tops for claim in claims if claim.tenant.key == top.key)
    by_id = (claim for job in jobs for claim in claims if _has_id(job, claim.tenant))
    return next(by_process, None) or next(by_id, None)
