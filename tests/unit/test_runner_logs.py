"""What is read of a runner's logs."""

import json
import os
import time

import pytest
from hypothesis import given

from ci_gpu.host import clock, runner_logs
from ci_gpu.model.process import TICKS, Process, Registration
from tests.stress.inputs import damaged, made_of, seeded

CONTEXT = {
    "run_id": "7",
    "repository": "octo/a",
    "workflow": "Nächtlich",
    "token": "s3cret",
    "event": {"t": 2, "d": []},
}
MESSAGE = {"jobDisplayName": "test", "contextData": {"github": {"d": [{"k": k, "v": v} for k, v in CONTEXT.items()]}}}
VARIABLES = {"GITHUB_RUN_ID": "7", "GITHUB_REPOSITORY": "octo/a", "GITHUB_WORKFLOW": "Nächtlich", "GITHUB_JOB": "test"}
NOON = 1_700_000_000


def write_log(folder, start, end, text=None):
    path = folder / time.strftime("Worker_%Y%m%d-%H%M%S-utc.log", time.gmtime(start))
    path.write_bytes(
        text or f"[INFO Worker] Job message:\n {json.dumps(MESSAGE, ensure_ascii=False)}\n[INFO] ...".encode()
    )
    os.utime(path, (end, end))


def jobs_at(folder, *times):
    runner = Process(2, 1, 0, "Runner.Listener", registration=Registration(logs=str(folder)))
    return runner_logs.with_logged_jobs([(runner, [clock.ticks_at(each) for each in times])])[0].registration.jobs


def test_only_the_logs_around_a_moment_and_the_latest_are_read(tmp_path):
    for hour in range(9):
        write_log(tmp_path, NOON + 3600 * hour, NOON + 3600 * hour + 60)
    jobs = jobs_at(tmp_path, NOON + 3 * 3600 + 5)
    assert [round((job.last_written - clock.ticks_at(NOON + 60)) / TICKS / 3600) for job in jobs] == [2, 3, 8]
    assert jobs[1].variables == VARIABLES


def test_a_job_does_not_claim_the_part_of_its_first_second_before_its_log_was_made(tmp_path):
    write_log(tmp_path, NOON, NOON + 60)
    assert jobs_at(tmp_path, NOON)[0].started > clock.ticks_at(NOON + 0.9)


def test_a_further_page_of_a_long_log_is_the_same_jobs(tmp_path):
    write_log(tmp_path, NOON, NOON + 60, f"Job message: {json.dumps(MESSAGE)}".encode().ljust(runner_logs.PAGE_BYTES))
    write_log(tmp_path, NOON + 60, NOON + 90, b"more \xff")
    write_log(tmp_path, NOON + 200, NOON + 201, b"a job that never got its message")
    assert [job.variables for job in jobs_at(tmp_path, NOON + 70)] == [VARIABLES, VARIABLES, {}]


def test_odd_files_and_a_missing_folder_are_no_jobs(tmp_path):
    (tmp_path / "Worker_20261399-000000-utc.log").touch()
    (tmp_path / "Worker_20260101-000000-utc.log").mkdir()
    assert jobs_at(tmp_path, time.time()) == jobs_at(tmp_path / "absent", NOON) == ()


@pytest.mark.parametrize("before", ['{"secret": ***, ', '{"script": "\\"contextData\\": 1", '])
def test_the_rest_of_a_message_may_be_anything(before):
    assert runner_logs.job_variables(before + json.dumps(MESSAGE)[1:]) == VARIABLES


@seeded
@given(damaged(MESSAGE).map(json.dumps) | made_of('"contextData":', '"jobDisplayName":', "{", "[" * 9999, '"github":'))
def test_any_message_gives_only_text_that_names_a_job(message):
    found = runner_logs.job_variables(message)
    assert found.keys() <= {*VARIABLES, "GITHUB_SERVER_URL"}
    assert all(isinstance(value, str) and value != "s3cret" for value in found.values())


@pytest.mark.parametrize("text", [b"", b"[2023-11-14 22:14:20Z INFO Worker] Job completed.\n"])
def test_rotating_or_touching_a_log_does_not_stretch_its_job(tmp_path, text):
    write_log(tmp_path, NOON, NOON + 9999)
    (log,) = tmp_path.iterdir()
    log.write_bytes(text)
    assert jobs_at(tmp_path, NOON + 30)[0].last_written < clock.ticks_at(NOON + 62)
