"""On random nodes of real processes, a quick scan ends and passes the same as a thorough one, which --debug makes."""

import json

from tests.stress.story import Story
from tests.stress.truth import PROTECT, WHOLE

SEEDS = range(5)


def verdicts(story, options):
    step = story.caller.tool(f"run --dry-run --protect {PROTECT} --max-used-mib 1000 --json $OUT/r.json {options}")
    report = json.loads((step.out / "r.json").read_text())
    leftovers = {row["pid"] for row in report["processes"] if row["kind"] == "leftover"}
    return leftovers, [(gpu["fit"], gpu["reason"]) for gpu in report["gpus"]]


def test_both_find_the_same_leftovers_and_fit_gpus(new_node):
    leftovers = 0
    for seed in SEEDS:
        node = new_node()
        story = Story(node, node.nvidia(2) if seed % 3 else node.amd(2), seed, has_engine=False)
        if story.visibility == WHOLE and not story.paused():  # elsewhere every scan is thorough, or takes a second
            quick = verdicts(story, "")
            assert quick == verdicts(story, "--debug"), f"seed {seed}"
            leftovers += len(quick[0])
        node.steps.clear()  # their logs go with the node
        node.close()
    assert leftovers
