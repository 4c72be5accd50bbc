"""Any user may have put anything in the shared folder."""

import fcntl
import json
import os
import random

import pytest

from ci_gpu.claims import ledger
from ci_gpu.model.claim import Claim, Tenant
from ci_gpu.state.shared import Entry
from tests.claims.support import AT_ONCE, CUDA, SHARED, begin_claim, claim, denied, files, shown
from tests.e2e.checks import assert_fit
from tests.sim import ALICE, CI, until

ODD = [None, True, -1, 0, 7, 1 << 31, 10**400, 0.5, -1e308, 1e308, float("nan"), "", "12", "\0", "\ud800", [], [[]], {}]


@pytest.fixture
def theirs(node, gpus, new_job):
    """The content of a running job's claim on GPU 0."""
    claim(new_job({CUDA: "0"}), 1)
    return json.loads(files(node)[0].read_text())


def plant(node, name, facts):
    node.files.write(f"{SHARED}/claim-{name}", json.dumps(facts), owner=ALICE)


def test_a_claim_names_no_repository_or_workflow(theirs):
    assert [word for word in ("trainer", "octo", "GPU tests") if word in json.dumps(theirs)] == []


def test_damaged_and_planted_files_are_passed_over(node, gpus, theirs, new_job):
    other = {**theirs, "gpus": [gpus[1].uuid]}
    node.files.write("/home/ci/precious", json.dumps(other), 0o666)
    node.files.link(f"{SHARED}/claim-link", "/home/ci/precious")
    node.files.link(f"{SHARED}/claim-endless", "/dev/zero")
    os.mkfifo(node.files(f"{SHARED}/claim-fifo"), 0o666)
    node.files.folder(f"{SHARED}/claim-folder")
    for name, content in {"empty": "", "cut": json.dumps(other)[:-9], "deep": "[" * 10**6, "bytes": b"\xff\0"}.items():
        node.files.write(f"{SHARED}/claim-{name}", content)
    for name, change in enumerate([{"size": 10**400}, {"arrived": -1e308}, {"tenant": ["x", 1 << 64, 1, "", ""]}]):
        plant(node, name, {**other, **change})
    plant(node, "nobodys", {**other, "tenant": ["x", 0, 0, "", ""], "arrived": 1e9})

    assert claim(new_job(), 1, AT_ONCE) == "1"
    assert shown(node) == ["0", "1"]
    assert node.files("/home/ci/precious").read_text() == json.dumps(other)


def test_a_label_stays_text(node, gpus, theirs, new_job):
    label = "\n::add-mask::x\x1b[2J\ud800"
    plant(node, "odd", {**theirs, "gpus": [gpus[1].uuid], "tenant": [label, *theirs["tenant"][1:]]})
    denied(new_job(), 1, AT_ONCE)
    assert "add-mask" not in dict(node.steps[-1].commands)
    assert "\x1b[2J" not in node.steps[-1].log


def test_another_users_file_does_not_widen_a_jobs_mask(node, gpus, new_job):
    job = new_job({CUDA: "0"})
    claim(job, 1)
    (file,) = files(node)
    node.files.write(f"{SHARED}/{file.name}", json.dumps({**json.loads(file.read_text()), "masks": {}}), owner=ALICE)
    assert "only 1" in denied(job, 2)


def test_a_later_releases_claim_counts_if_it_can_be_read_and_otherwise_stops_claims(node, gpus, theirs, new_job):
    plant(node, "readable", {**theirs, "format": 2, "more": 1, "gpus": [gpus[1].uuid]})
    assert shown(node) == ["0", "1"]
    node.files(f"{SHARED}/claim-readable").unlink()
    plant(node, "new", {"format": 2, "boot": theirs["boot"]})
    log = denied(new_job(), 1)
    assert f"{SHARED}/claim-new" in log
    assert "Upgrade gpu-hygiene" in log
    assert_fit(new_job().tool("run --min-gpus 1"), "degraded", gpus="1")


@pytest.mark.parametrize("what", ["linked folder", "linked lock", "FIFO"])
def test_a_planted_folder_or_lock_is_refused_and_nothing_is_written_elsewhere(node, gpus, new_job, what):
    elsewhere = node.files.folder("/home/ci/elsewhere", 0o777)
    if what == "linked folder":
        node.files.link(SHARED, "/home/ci/elsewhere")
    elif what == "linked lock":
        node.files.folder(SHARED, 0o1777)
        node.files.link(f"{SHARED}/{ledger.LOCK}", "/home/ci/elsewhere/lock")
    else:
        os.mkfifo(node.files.folder(SHARED, 0o1777) / ledger.LOCK, 0o666)
    assert "it cannot be recorded" in denied(new_job(), 1)
    assert list(elsewhere.iterdir()) == []


def test_a_lock_that_is_never_let_go_is_refused_and_holds_up_no_other_run(node, theirs, new_job):
    with node.files(f"{SHARED}/{ledger.LOCK}").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert shown(node) == ["0"]
        assert f"has held {ledger.LOCK}" in denied(new_job(), 1)


def test_jobs_that_have_seen_the_same_gpu_free_do_not_both_take_it(node, theirs, new_job):
    with node.files(f"{SHARED}/{ledger.LOCK}").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        steps = [begin_claim(new_job(uid=uid), 1, AT_ONCE) for uid in (CI, ALICE)]
        until(lambda: all("Waiting for the lock" in step.log for step in steps), "both to have scanned")
    assert sorted(step.wait().code for step in steps) == [0, 1]


def damaged(value, chance):
    if isinstance(value, (list, dict)) and value and chance.random() < 0.85:
        key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value = value.copy()
        if chance.random() < 0.1:
            del value[key]
        else:
            value[key] = damaged(value[key], chance)
        return value
    return chance.choice(ODD)


def test_the_parser_gives_a_sound_claim_or_none():
    sound = Claim(
        Tenant("run 7", 31, 900), 2, 9.5, ("GPU-a", "GPU-b"), ("GPU-c",), (32, 901), {CUDA: "0"}, "claim-a", 0
    )
    facts, chance, accepted = json.loads(json.dumps(sound._asdict())), random.Random(16), 0
    assert ledger.parse("claim-a", Entry(0, facts)) == sound
    for _ in range(5000):
        changed = damaged(damaged(facts, chance), chance)
        if found := ledger.parse("claim-a", Entry(0, changed if isinstance(changed, dict) else {})):
            accepted += 1
            texts = (*found.gpus, *found.wanted, *found.masks.values(), found.tenant.label, found.tenant.job_id)
            assert all(isinstance(each, str) and "\0" not in each for each in texts), changed
            assert all(0 <= each < 1 << 31 for each in (found.tenant.pid, found.waiter[0], found.size)), changed
            assert 0 <= found.arrived < 1 << 32, changed
    assert 0 < accepted < 2500
