"""The whole tool on a hundred random nodes of real processes, which keep changing under it."""

import pytest

from tests.stress.churn import Churn
from tests.stress.story import HIDEPID, PROTECT, Story

BATCHES, BATCH = 10, 10


def play(node, seed):
    """Gives how many leftovers had to go, and how many PIDs were used again."""
    story = Story(node, node.nvidia(2, host_pids=bool(seed % 2)) if seed % 5 else node.amd(2), seed, described=False)
    churn, due = Churn(story), story.due()
    for actor in story.wanted():
        if actor.process.alive:
            actor.process.catch_term()
    for actor in due:
        story.dice.choices((lambda: None, actor.process.ignore_term, actor.process.catch_term), (6, 1, 1))[0]()
    if story.visibility == HIDEPID:
        node.mount_proc(node.init, options="hidepid=2")
    waits = "--term-grace 0.05 --kill-wait 60 --release-timeout 0"
    step = story.caller.begin(f"exec gpu-hygiene run --scope {story.scope} --protect {PROTECT} {waits}")
    for _ in range(2000):
        if step.process.ends_within(0.01):
            break
        churn.move()
    step.wait()
    staying = [each for each in story.wanted() if each.process not in churn.left]
    hit = [(each.kind, each.process) for each in staying if not each.process.alive or each.process.terms]
    missed = [(each.tie, each.process) for each in due if each.process.alive]
    assert (hit, missed) == ([], []), f"seed {seed}"
    assert (step.code in (0, 1), "internal error" in step.log, "Traceback" in step.log) == (True, False, False)
    return len(due), churn.reused


@pytest.mark.parametrize("batch", range(BATCHES))
def test_nothing_wanted_is_signalled_and_no_tied_leftover_survives(new_node, batch):
    counts = []
    for seed in range(batch * BATCH, (batch + 1) * BATCH):
        node = new_node()
        counts.append(play(node, seed))
        node.steps.clear()  # their logs go with the node
        node.close()
    assert all(map(sum, zip(*counts))), "the batch tried too little"
