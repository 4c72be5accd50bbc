"""What can be said of a CI system that we do not know. It is enough to spare a process, and never to end one."""

from __future__ import annotations

import re

from ci_gpu.ownership.ci.system import Environment

# Nearly every CI system sets the first. The others are those of the systems that do not.
IN_CI = ("CI", "TF_BUILD", "JENKINS_URL", "TEAMCITY_VERSION")


def says_ci(env: Environment) -> bool:
    return any(env.get(name, "").lower() not in ("", "0", "false") for name in IN_CI)


def numbers_a_job(name: str) -> bool:
    """Whether a variable is named like DRONE_BUILD_NUMBER or CIRCLE_WORKFLOW_JOB_ID."""
    return bool(re.search(r"(?i)(job|build|run|pipeline)_?(id|uuid|num|number)$", name))


def are_different_jobs(one: Environment, other: Environment) -> bool:
    """Whether they both have such numbers, and agree in none."""
    shared = [name for name in one.keys() & other.keys() if numbers_a_job(name)]
    return bool(shared) and all(one[name] != other[name] for name in shared)
