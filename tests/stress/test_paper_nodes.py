"""The ownership rules on three thousand made-up nodes."""

import random
from collections import Counter
from itertools import product

from ci_gpu.config.settings import Settings
from ci_gpu.gate import assessment, selection
from ci_gpu.model.process import TICKS
from ci_gpu.ownership.evidence import Earlier
from tests.stress.agents import BETWEEN_STAGES, BUSY, PLACES, SYSTEMS, daemon_that_starts_with_the_agent
from tests.stress.job_scenes import HANDING_ON, KEEPING, LEAVING
from tests.stress.other_scenes import BYSTANDING
from tests.stress.paper import GPUS, PaperNode
from tests.stress.paper_scan import scan
from tests.stress.story import Story
from tests.stress.truth import KINDS, LIVE, MAY_END, PROTECT, VISIBILITIES

SEEDS = range(3000)
OFTEN_ENOUGH = 5


def story_of(seed):
    return Story(PaperNode(random.Random(seed)), GPUS, seed, has_engine=bool(seed % 5))


def assessments(story):
    """Gives what two scans find. They are a second apart, and in between every paused job begins its next stage."""
    me, settings = story.caller.start("gpu-hygiene run"), Settings(selection=story.scope, protect=(PROTECT,))

    def assess(earlier):
        inventory, table = scan(me, story.visibility, story.has_engine)
        return assessment.judge(inventory, selection.resolve(inventory, {}, (), ()), table, settings, earlier)

    start = story.node.now
    first = assess(Earlier(start))
    if not any(each.judgement.evidence.rule == "between-stages" for each in (*first.holders, *first.containers)):
        return [first]
    for agent in story.paused():
        agent.begin_stage()
    story.node.now += TICKS + 1
    trees = {each.judgement.tree for each in (*first.holders, *first.containers)}
    return [first, assess(Earlier(start, jobless_since=dict.fromkeys(trees, start)))]


def evidence_in(processes, containers):
    """Gives the rule that decided, by PID or container id."""
    found = {each.process.pid: each.judgement.evidence.rule for each in processes}
    return found | {each.container.id: each.judgement.evidence.rule for each in containers}


def mistakes_in(story):
    """Gives what is wanted and would be ended, and what is due and would not, each with the rule that decided."""
    found = assessments(story)
    ended, judged = {}, evidence_in(found[-1].holders, found[-1].containers)
    for each in found:
        ended.update(evidence_in(each.targets, each.container_targets))

    def rule(actor, rules):
        by_signal = actor.process.alive and story.may_signal(actor) and rules.get(actor.process.pid)
        return (actor.container and rules.get(actor.container.id)) or by_signal

    wrong = [("ended", each, rule(each, ended)) for each in story.wanted() if rule(each, ended)]
    return wrong + [("missed", each, rule(each, judged)) for each in story.due() if not rule(each, ended)]


def test_nothing_wanted_is_a_target_and_no_common_leftover_is_missed():
    for seed in SEEDS:
        story = story_of(seed)
        assert mistakes_in(story) == [], f"seed {seed}, scope {story.scope}, visibility {story.visibility}"


def test_the_stories_have_every_kind_of_agent_wanted_work_and_leftover():
    seen, expected = Counter(), set()
    for story in map(story_of, SEEDS):
        expected |= story.offered
        seen.update((type(agent), agent.place, agent.fate) for agent in story.agents)
        seen.update({(actor.kind, story.scope, story.visibility) for actor in story.actors if actor.process.devices})
        seen.update(story.chosen)
        seen.update({("wanted", actor.scene[0]) for actor in story.wanted() if actor.process.devices})
        seen.update({("live", type(each.job.agent), story.scope) for each in story.actors if each.kind == LIVE})
        seen.update({("due", trait) for actor in story.due() for trait in traits_of(actor, story)})
    for system in SYSTEMS:
        expected.update(product([system], system.places, system.fates), product(["live"], [system], MAY_END))
    scenes = (*LEAVING, *KEEPING, *HANDING_ON, *BYSTANDING, daemon_that_starts_with_the_agent)
    expected.update(product(KINDS, MAY_END, VISIBILITIES), (("wanted", scene.__name__) for scene in scenes))
    traits = (*(scene.__name__ for scene in LEAVING), *SYSTEMS, *PLACES, *VISIBILITIES, "beside a longer job")
    expected.update(product(["due"], traits))
    assert {each: seen[each] for each in expected if seen[each] < OFTEN_ENOUGH} == {}


def traits_of(leftover, story):
    agent = leftover.job.agent
    yield from (leftover.scene[0], type(agent), agent.place, story.visibility)
    running = (each.job for each in story.agents if each.fate in (BUSY, BETWEEN_STAGES))
    if any(job.worker.started < leftover.process.started for job in running):
        yield "beside a longer job"
