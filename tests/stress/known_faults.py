"""Mistakes that the product is known to make. Each function says whether its fault can touch an actor.

The random nodes excuse those actors. A strict xfail shows each fault on its seed, so a fix must remove its entry here.
"""

from tests.stress.agents import BETWEEN_STAGES, EPHEMERAL, IN_CONTAINER, THROUGH_SU, GitLab
from tests.stress.truth import HIDEPID, LEFTOVER, LIVE, WHOLE


def _place(actor):
    return actor.job and actor.job.agent and actor.job.agent.place


def _is_live_through_su(actor):
    return actor.kind == LIVE and _place(actor) == THROUGH_SU and not actor.container


# Wanted work that is ended


def gitlab_job_through_su_under_hidepid(story, actor):
    """Root's agent is hidden, so its job's orphans are taken for another agent's, or for nobody's."""
    return _is_live_through_su(actor) and story.visibility == HIDEPID


def gitlab_job_through_su_between_stages(story, actor):
    """Its orphans that show no id get no second scan."""
    shows_no_id = {"worker_whose_launcher_died", "orphan_without_variables", "retitled"}.intersection(actor.scene)
    return _is_live_through_su(actor) and actor.job.agent.fate == BETWEEN_STAGES and shows_no_id


def unmarked_container_between_stages(story, actor):
    """It has no proof, so `--scope all` ends it with no second scan."""
    is_live = actor.kind == LIVE and actor.scene == ("container_without_a_mark",)
    return is_live and actor.job.agent.fate == BETWEEN_STAGES and story.scope == "all"


def debug_container_whose_client_is_hidden(story, actor):
    """A person's `docker run -it` began during a job. The engine knows that it is interactive, but is not asked."""
    return actor.scene == ("debug_container_on_the_checkout",) and actor.container and story.visibility != WHOLE


def rank_beside_a_runner_whose_name_is_unreadable(story, actor):
    """The rank's container has the tracking id, and another user's containerised runner is taken to be its runner."""
    unreadable = (each.place == IN_CONTAINER and not story.may_read(each) for each in story.agents)
    return "the tracking id too" in actor.scene and actor.container and any(unreadable)


def background_work_of_an_unknown_ci_system(story, actor):
    """It has `CI` set and shares a cgroup with the job's next step, but `--scope all` ends it."""
    return actor.scene == ("job_of_an_unknown_ci_system", "in the background") and story.scope == "all"


# Leftovers that are missed


def container_that_was_given_only_the_id(story, actor):
    """The id makes it any runner's, although its mount and that runner's logs say whose it is."""
    if actor.kind != LEFTOVER or "the job's id" not in actor.scene:
        return False
    return story.visibility != WHOLE or sum(type(each) is type(actor.job.agent) for each in story.agents) > 1


def subshell_beside_a_job_that_shows_no_id(story, actor):
    """The subshell has no id, so a late fork that has its job's is taken for work done for a newer job."""
    neighbours = (each for each in story.agents if not isinstance(each, GitLab) and each.job.worker is not story.caller)
    return actor.kind == LEFTOVER and actor.scene == ("subshell_of_a_gitlab_script",) and any(neighbours)


def job_container_of_an_ephemeral_runner(story, actor):
    """It is taken for a later runner's, whose logs do not explain its step, although that step names its run."""
    return actor.kind == LEFTOVER and actor.scene == ("job_container",) and _place(actor) == EPHEMERAL


def leftover_of_an_ephemeral_runner_under_hidepid(story, actor):
    """It names a runner that is not visible, although a runner of our own user would be."""
    is_ephemeral = actor.kind == LEFTOVER and _place(actor) == EPHEMERAL
    return is_ephemeral and actor.scene[0] == "tree_with_its_id" and story.visibility == HIDEPID


SEED_OF = {
    gitlab_job_through_su_under_hidepid: 284,
    gitlab_job_through_su_between_stages: 280,
    unmarked_container_between_stages: 36,
    debug_container_whose_client_is_hidden: 143,
    rank_beside_a_runner_whose_name_is_unreadable: 5232,
    background_work_of_an_unknown_ci_system: 41,
    container_that_was_given_only_the_id: 37,
    subshell_beside_a_job_that_shows_no_id: 217,
    job_container_of_an_ephemeral_runner: 2,
    leftover_of_an_ephemeral_runner_under_hidepid: 196,
}


def unexcused(story, actors):
    return [actor for actor in actors if not any(fault(story, actor) for fault in SEED_OF)]
