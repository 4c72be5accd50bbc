"""The ownership rules on a thousand made-up nodes."""

import random
from collections import Counter
from itertools import product

from ci_gpu.judge import scope, view
from ci_gpu.settings import Settings
from tests.stress.paper import GPUS, PaperNode
from tests.stress.story import FATES, KINDS, MAY_END, PLACES, PROTECT, TIES, VISIBILITIES, Story

SEEDS = range(1000)


def story_of(seed):
    return Story(PaperNode(random.Random(seed)), GPUS, seed, described=True)


def targets_in(story):
    inventory, table = story.node.snapshot(story.caller.start("gpu-hygiene run"), story.visibility)
    settings = Settings(scope=story.scope, protect=(PROTECT,))
    found = view.judge(inventory, scope.resolve(inventory, {}, (), ()), table, settings, {}, table.taken)
    return {holder.process.pid: holder.verdict.evidence for holder in found.targets}


def test_nothing_wanted_is_a_target_and_no_tied_leftover_is_missed():
    for seed in SEEDS:
        story = story_of(seed)
        targets = targets_in(story)
        wrong = [
            (each.kind, each.process, targets[each.process.pid])
            for each in story.wanted()
            if each.process.pid in targets and story.reaches(each)
        ]
        missed = [(each.tie, each.process) for each in story.due() if each.process.pid not in targets]
        assert (wrong, missed) == ([], []), f"seed {seed}"


def test_the_stories_have_every_kind_of_runner_process_and_tie():
    seen = Counter()
    for story in map(story_of, SEEDS):
        seen.update((site.place, site.fate) for site in story.sites)
        seen.update((actor.kind, story.scope, story.visibility) for actor in story.actors if actor.process.devices)
        seen.update(each for actor in story.due() for each in (actor.tie, story.visibility, actor.job.site.fate))
    expected = [*product(PLACES, FATES), *product(KINDS, MAY_END, VISIBILITIES), *TIES, *VISIBILITIES, *FATES]
    assert {each: seen[each] for each in expected if seen[each] < 5} == {}
