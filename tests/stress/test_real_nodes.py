"""The whole tool on seventy random nodes of real processes, which keep changing under it."""

import time

import pytest

from tests.stress.agents import GitLab
from tests.stress.churn import Churn
from tests.stress.story import Story
from tests.stress.truth import HIDEPID, PROTECT

BATCHES, BATCH = 7, 10
PAUSE, LONGEST_PAUSE = 0.4, 1  # seconds between two stages of a job


def begin_next_stages(story, step, launched):
    paused = story.paused()
    step.process.ends_within(PAUSE if paused else 0)
    for agent in paused:
        agent.begin_stage()
        # If this machine held us up for longer than a real job pauses, the tool may rightly take the job for ended.
        agent.job.running = time.monotonic() - launched < LONGEST_PAUSE


def play(node, seed):
    """Gives how many leftovers had to go, and how many PIDs were used again."""
    story = Story(node, node.nvidia(2, host_pids=bool(seed % 2)) if seed % 5 else node.amd(2), seed, has_engine=False)
    # A stage that has just begun shows no id for a moment, and then any GitLab job may be the one that is running.
    due = [each for each in story.due() if not (story.paused() and isinstance(each.job.agent, GitLab))]
    churn = Churn(story, due)
    for actor in story.wanted():
        if actor.process.alive:
            actor.process.catch_term()
    for actor in due:
        story.dice.choices((lambda: None, actor.process.ignore_term, actor.process.catch_term), (6, 1, 1))[0]()
    if story.visibility == HIDEPID:
        node.mount_proc(node.init, options="hidepid=2")
    waits, launched = "--term-grace 0.05 --kill-wait 60 --release-timeout 0", time.monotonic()
    step = story.caller.begin(f"exec gpu-hygiene run --scope {story.scope} --protect {PROTECT} {waits}")
    begin_next_stages(story, step, launched)
    for _ in range(2000):
        if step.process.ends_within(0.01):
            break
        churn.move()
    step.wait()
    staying = [each for each in story.wanted() if each.process not in story.left]
    hit = [each for each in staying if not each.process.alive or each.process.terms]
    missed = [each for each in due if each.process.alive]
    assert (hit, missed) == ([], []), f"seed {seed}, scope {story.scope}, visibility {story.visibility}"
    assert (step.code in (0, 1), "internal error" in step.log, "Traceback" in step.log) == (True, False, False)
    return len(due), churn.reused


@pytest.mark.parametrize("batch", range(BATCHES))
def test_nothing_wanted_is_signalled_and_no_common_leftover_survives(new_node, batch):
    counts = []
    for seed in range(batch * BATCH, (batch + 1) * BATCH):
        node = new_node()
        counts.append(play(node, seed))
        node.steps.clear()  # their logs go with the node
        node.close()
    assert all(map(sum, zip(*counts))), "the batch tried too little"
