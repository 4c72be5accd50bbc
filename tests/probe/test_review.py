"""Judging the measured copies, on paper."""

import itertools

import pytest

from ci_gpu.model.gpu import HOST, Copy
from ci_gpu.probe.review import judge
from ci_gpu.vendors.checks import FAIL, PASS, WARN


def machine(count, peer=lambda one, other: (370, "switch"), host=lambda gpu: (55, "near")):
    """Each function gives a copy's rate and route, or None where there is no link."""
    copies = [Copy(str(n), HOST, host(n)[0], f"out, {host(n)[1]}", True) for n in range(count)]
    copies += [Copy(HOST, str(n), host(n)[0], f"in, {host(n)[1]}", True) for n in range(count)]
    pairs = (pair for pair in itertools.permutations(range(count), 2) if peer(*pair))
    return copies + [Copy(*map(str, pair), *peer(*pair), True) for pair in pairs]


def flagged(copies, **models):
    gpus = {copy.source: models.get(f"gpu{copy.source}", "H100") for copy in copies if copy.source != HOST}
    states = {gpu: judge(gpu, copies, gpus).state for gpu in gpus}
    return {gpu: state for gpu, state in states.items() if state != PASS}


HEALTHY = {
    "one GPU": machine(1),
    "two GPUs, with one way slower": machine(2, lambda one, other: (20 + 30 * one, "PCIe")),
    "a switch": machine(8),
    "bridged pairs": machine(4, lambda one, other: (260, "bridge") if one // 2 == other // 2 else (25, "PCIe")),
    "one bridge": machine(4, lambda one, other: (260, "bridge") if one + other == 1 else (25, "PCIe")),
    "two sockets": machine(8, lambda one, other: (25, "near") if one // 4 == other // 4 else (9, "far")),
    "a job confined to one socket": machine(4, host=lambda gpu: (55, "near") if gpu < 3 else (30, "far")),
    "single and double links that look alike": machine(4, lambda one, other: (48 if one ^ other == 1 else 24, "link")),
    "one GPU that is faster": machine(3, host=lambda gpu: (25 if gpu else 55, "near")),
    "a fifth slower, and no more": machine(4, host=lambda gpu: (50 if gpu else 40, "near")),
    "no peers": machine(4, lambda one, other: None),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_machine_gets_no_warning(name):
    assert flagged(HEALTHY[name]) == {}


@pytest.mark.parametrize("count", [2, 3, 8])
def test_only_the_gpu_with_a_slow_way_to_the_host_warns(count):
    copies = machine(count, host=lambda gpu: (39 if gpu == 1 else 50, "near"))
    assert flagged(copies) == {"1": WARN}
    assert flagged(copies, gpu1="T4") == {}


@pytest.mark.parametrize("count", [3, 4, 8])
def test_only_the_gpu_with_slow_links_warns(count):
    assert flagged(machine(count, lambda *pair: (250 if 1 in pair else 370, "switch"))) == {"1": WARN}


@pytest.mark.parametrize(
    ("wrong", "failed"),
    [([("1", HOST)], "1"), ([("1", "0"), ("2", "1")], "1"), ([("0", "1")], "01"), ([("0", "1"), ("2", "3")], "0123")],
)
def test_wrong_copies_fail_the_gpus_that_they_have_in_common(wrong, failed):
    copies = [copy._replace(is_right=(copy.source, copy.target) not in wrong) for copy in machine(5)]
    assert flagged(copies) == dict.fromkeys(failed, FAIL)
