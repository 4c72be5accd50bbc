"""Every rule can be reported and looked up."""

import re

from ci_gpu.gate.targets import NO_CONTEXT
from ci_gpu.ownership import proofs, protections, signs, unproven
from ci_gpu.ownership.evidence import rule_name
from ci_gpu.report.findings.evidence import WORDS
from tests.sim import CHECKOUT

RULES = {
    NO_CONTEXT,
    *map(rule_name, (*protections.OF_A_PROCESS, *protections.OF_A_CONTAINER_AND_ALL_IN_IT, protections.home_container)),
    *map(rule_name, (*proofs.FOR_A_PROCESS, *proofs.FOR_A_CONTAINER)),
    *(rule_name(rule) for _, rules in (*signs.SIGNS_OF_USE, *unproven.UNPROVEN) for rule in rules),
}


def test_every_rule_has_its_words():
    assert WORDS.keys() == RULES


def test_the_manual_has_every_rule():
    assert RULES - set(re.findall(r"`([a-z0-9-]+)`", (CHECKOUT / "docs/ownership.md").read_text())) == set()
