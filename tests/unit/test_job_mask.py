"""The masks of a job's steps, from the runner's log."""

import json

import pytest

from ci_gpu.host import runner_logs
from ci_gpu.runner.job_mask import JobMask, effective

CUDA = "CUDA_VISIBLE_DEVICES"
RUNNERS = {CUDA: "0,1"}
ENTRY = "[2026-05-01 10:00:00Z INFO JobRunner] A step began.\n"


def env(value, key=CUDA):
    return {"environmentVariables": [{"type": 2, "map": [{"key": key, "value": value}]}]}


def log(message):
    return f"{ENTRY}[2026-05-01 10:00:00Z INFO Worker] Job message:\n {json.dumps(message, indent=2)}\n{ENTRY}"


@pytest.fixture
def mask(tmp_path):
    def mask(*pages, **environ):
        (tmp_path / "_diag").mkdir()
        for number, page in enumerate(pages):
            (tmp_path / f"_diag/Worker_20260501-10000{number}-utc.log").write_text(page)
        return effective(str(tmp_path), {**RUNNERS, **environ})

    return mask


@pytest.mark.parametrize(
    ("token", "value"),
    [
        ("2", "2"),
        ({"type": 0, "line": 4, "lit": "2,3"}, "2,3"),
        ({"type": 6, "num": 2.0}, "2"),
        ({"type": 6}, "0"),
        (2.0, "2"),
        ({"type": 7}, ""),
        ({"type": 0}, ""),
    ],
)
def test_each_form_of_a_plain_value(mask, token, value):
    assert mask(log(env(token))) == JobMask({CUDA: value})


@pytest.mark.parametrize(
    "text",
    [
        log(env({"type": 3, "expr": "matrix.gpu"})),
        log(env("1", key={"type": 3, "expr": "inputs.name"})),
        log(env("0,***")),
        log(env({"type": 6, "num": 77})).replace("77", "***"),
        log({"environmentVariables": [7, []]}),
        log({"jobContainer": env("1")["environmentVariables"][0]}),
        log({"contextData": {"github": {"d": [{"k": "run_id", "v": "41"}]}}}),
        log(env("1"))[:130],
        "",
    ],
)
def test_what_cannot_be_known_is_unknown(mask, text):
    found = mask(text, GITHUB_RUN_ID="42")
    assert (found.variables, bool(found.unknown)) == (RUNNERS, True)


def test_only_the_latest_job_counts(mask):
    assert mask(log(env("2")), log({"environmentVariables": None})) == JobMask(RUNNERS)


def test_the_message_may_be_on_an_earlier_page(mask):
    assert mask(log(env("2")).ljust(runner_logs.PAGE_BYTES), ENTRY) == JobMask({CUDA: "2"})


@pytest.mark.parametrize("chunk", [1, 7, 1 << 16])
def test_a_log_is_read_no_further_than_its_message(mask, monkeypatch, chunk):
    opened, real = [], runner_logs._open

    def keep_open(path):
        opened.append(file := real(path))
        file.close = lambda: None
        return file

    monkeypatch.setattr(runner_logs, "_open", keep_open)
    monkeypatch.setattr(runner_logs, "CHUNK_BYTES", chunk)
    assert mask(log(env("2")) + ENTRY * 150_000) == JobMask({CUDA: "2"})
    assert opened[0].tell() <= 1 << 16
    opened[0].raw.close()


def test_an_earlier_hooks_export_overrides_even_an_expression(mask, tmp_path):
    (tmp_path / "env").write_text(f"{CUDA}<<END\n3\nEND\nNOTE<<END\n{CUDA}=9\nEND\n")
    assert mask(log(env({"type": 3})), GITHUB_ENV=str(tmp_path / "env")) == JobMask({CUDA: "3"})
