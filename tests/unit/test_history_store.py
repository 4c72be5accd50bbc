"""The history's files: their bounds, their writers, and sums over time."""

import multiprocessing
import os
import time
from pathlib import Path

import pytest

from ci_gpu.config.history import moment
from ci_gpu.model.history import Query
from ci_gpu.report import history as sums
from ci_gpu.report.formats import history as formats
from ci_gpu.state import history, records

DAY, NOON = 86400, 1_780_315_200  # of 2026-06-01
JOB = ("https://github.com", "octo/trainer", "Nightly / test", "run 7", "https://github.com/octo/trainer/runs/7")
GPU = ("0", "0000:07:00.0", "GPU-a")


@pytest.fixture
def environ(tmp_path):
    return {"XDG_STATE_HOME": str(tmp_path)}


def add(environ, events=""):
    def entry(tally):
        tally.add("runs", 1)
        return {history.EVENTS: events, history.RUNS: records.line(records.RUN, NOON, "run", "clean")}

    history.add(environ, entry)


def read(environ, since=0):
    return sums.read("gpu01", Query(since, False), environ)


def leak(when=NOON):
    return records.line(records.LEAK, when, 1, 0, 1024, *JOB)


def test_old_runs_go_but_neither_the_events_nor_the_totals(environ, monkeypatch):
    monkeypatch.setitem(history.FILE_BYTES, history.RUNS, 200)
    add(environ, leak())
    for _ in range(99):
        add(environ)
    sizes = [each.stat().st_size for each in Path(history.folder(environ)).glob("runs-*")]
    assert (len(sizes), max(sizes) <= 200) == (history.FILES, True)
    total = read(environ).total
    assert (total.runs < 30, total.leaks, history.totals(environ)) == (True, 1, {"runs": 100})


def test_100000_runs_that_each_ended_a_leak_fit():
    lines = {history.EVENTS: leak() + "x" * 80, history.RUNS: records.line(records.RUN, NOON, "clean", "degraded")}
    for series, line in lines.items():
        assert 100_000 * len(line) < (history.FILES - 1) * history.FILE_BYTES[series]


def test_writers_at_the_same_moment_lose_nothing(environ, monkeypatch):
    monkeypatch.setitem(history.FILE_BYTES, history.EVENTS, 20_000)
    monkeypatch.setattr(history, "LOCK_TIMEOUT", 60)
    monkeypatch.setattr(history.private, "TIMEOUT", 60)
    make = multiprocessing.get_context("fork").Process
    writers = [make(target=lambda: [add(environ, leak()) for _ in range(100)]) for _ in range(4)]
    for step in (make.start, make.join):
        for writer in writers:
            step(writer)
    found = read(environ)
    assert (found.total.runs, found.total.leaks, found.damaged_lines) == (400, 400, 0)
    assert history.totals(environ) == {"runs": 400}


def test_a_torn_record_costs_no_other(environ):
    for length in range(1, len(leak()) - 1):
        add(environ, leak() + leak()[:length])
    found = read(environ)
    assert found.total.leaks == found.damaged_lines == len(leak()) - 2


def test_a_link_in_a_files_place_is_not_written_through(environ, tmp_path):
    add(environ)
    (victim := tmp_path / "victim").write_text("mine")
    os.symlink(victim, f"{history.folder(environ)}/events-1")
    add(environ, leak())
    assert victim.read_text() == "mine"


def test_hosts_that_share_a_home_keep_apart_and_only_abandoned_histories_go(environ, monkeypatch):
    def on(host):
        monkeypatch.setattr(os, "uname", lambda: os.uname_result(("", host, "", "", "")))
        add(environ)
        return Path(history.folder(environ))

    idle, gone, cluttered = on("idle"), on("gone"), on("cluttered")
    (cluttered / "notes").write_text("mine")
    for place, days in ((idle, 89), (gone, 91), (cluttered, 91)):
        os.utime(place / history.TALLY, (time.time() - days * DAY,) * 2)
    on("new")
    assert (read(environ).total.runs, len(history.files(str(idle))), gone.exists()) == (1, 1, False)
    assert os.listdir(cluttered) == ["notes"]


def test_nothing_is_deleted_through_a_link(environ, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (elsewhere / history.TALLY).touch()
    os.utime(elsewhere / history.TALLY, (0, 0))
    (hosts := Path(history.folder(environ)).parent).mkdir(parents=True)
    (hosts / "link").symlink_to(elsewhere)
    add(environ)
    assert os.listdir(elsewhere) == [history.TALLY]


def test_a_long_fault_counts_once_in_any_period_that_it_touches(environ):
    for day in range(3):
        add(environ, records.line(records.FAULT, NOON + day * DAY, *GPU, 1000 * NOON, "hardware", "ecc"))
    for since, first_day in ((0, "2026-06-01"), (NOON + DAY, "2026-06-02")):
        found = read(environ, since)
        assert (found.gpus[0].faults, found.total.faults, found.days[first_day].faults) == (1, 1, 1)


def test_a_lost_card_is_the_same_one_and_a_new_card_is_not(environ):
    for second, uuid in enumerate(("GPU-a", "", "GPU-b")):
        add(environ, records.line(records.FAULT, NOON + second, *GPU[:2], uuid, second, "hardware", ""))
    assert [(gpu.uuid, gpu.faults) for gpu in read(environ).gpus] == [("GPU-a", 2), ("GPU-b", 1)]


def test_the_chart_shows_quiet_days_and_scales_its_bars(environ):
    add(environ, leak() * 60 + leak(NOON + 2 * DAY))
    chart = list(formats.lines(read(environ), "gpu01", NOON + 9 * DAY))[-3:]
    assert [(row.split()[0], row.count("#")) for row in chart] == [
        ("2026-06-01", 30),
        ("2026-06-02", 0),
        ("2026-06-03", 1),
    ]


@pytest.mark.parametrize(
    ("text", "ago"),
    [
        *[("7d", 7 * DAY), ("12H", DAY / 2), ("2 weeks ago", 14 * DAY), ("1d 12h", 1.5 * DAY), ("99999d", NOON)],
        *[("2026-06-01", DAY / 2), ("2026-06-01 11:00", 3600), ("2026-06-01t11:00:00z", 3600)],
        ("2026-06-01T12:00+02:00", 7200),
    ],
)
def test_since(text, ago, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: NOON)
    assert moment(text) == NOON - ago


@pytest.mark.parametrize("text", ["7", "-1d", "soon", "2026-13-01", "1/6/2026"])
def test_since_refuses(text):
    with pytest.raises(ValueError, match="such as 12h"):
        moment(text)
