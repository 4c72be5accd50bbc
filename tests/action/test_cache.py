"""What the action keeps in the runner's tool cache."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from action import cache


def test_later_jobs_need_no_pip_and_compile_nothing(runner, python_without_pip):
    tool = Path(runner.run().seen["tool"])
    bytecode = {path: path.stat().st_mtime_ns for path in runner.cache.rglob("*.pyc")}
    assert tool.parent / "__pycache__" in {path.parent for path in bytecode}

    next_download = shutil.copytree(runner.action, runner.temp / "action", copy_function=shutil.copy)
    assert runner.run({"python": python_without_pip}, GITHUB_ACTION_PATH=next_download).seen["tool"] == str(tool)
    assert {path: path.stat().st_mtime_ns for path in runner.cache.rglob("*.pyc")} == bytecode


def test_a_change_to_the_tool_or_the_lock_is_picked_up(runner):
    first = runner.run().seen
    source = runner.action / "ci_gpu/cli.py"
    source.write_text(source.read_text().replace("argv=", "ARGV="))
    second = runner.run().seen
    assert "ARGV" in second
    assert second["click"] == first["click"]

    with open(runner.action / "action/requirements.txt", "a") as lock:
        lock.write("# Changed.\n")
    assert runner.run().seen["click"] != first["click"]


def test_racing_jobs_end_up_sharing_one_copy(runner):
    steps = [runner.start() for _ in range(4)]
    assert len({step.finish().seen["click"] for step in steps}) == 1
    assert runner.cached() == ["dependencies", "tool"]


def test_the_loser_of_a_race_leaves_the_winners_folder_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("RUNNER_TOOL_CACHE", str(tmp_path))

    def be_overtaken(target):
        cache.provide("folder", lambda winner: os.makedirs(f"{winner}/winner"))
        os.makedirs(f"{target}/loser")

    assert Path(cache.provide("folder", be_overtaken), "winner").exists()


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("")], ids=["deleted", "emptied"])
def test_a_damaged_copy_is_replaced(runner, damage):
    click = Path(runner.run().seen["click"])
    whole = click.read_text()
    damage(click)
    assert runner.run().seen["click"] == str(click)
    assert click.read_text() == whole
    assert runner.cached() == ["dependencies", "tool"]


@pytest.mark.parametrize("cancel", [signal.SIGINT, signal.SIGTERM])
def test_cancelling_ends_pip_and_leaves_no_half_install(runner, silent_index, cancel):
    server, variables = silent_index
    step = runner.start(**variables, TMPDIR=runner.temp)
    with server.accept()[0] as connection:
        step.send_signal(cancel)
        assert (step.finish().returncode, step.log) == (130, "")
        connection.settimeout(60)
        connection.makefile().read()  # Times out unless pip is gone.
    assert runner.cached() == ["tool"]


def test_a_job_killed_while_installing_does_not_affect_the_next(runner, silent_index):
    server, variables = silent_index
    step = runner.start(**variables, TMPDIR=runner.temp, PIP_RETRIES=0)
    with server.accept()[0]:
        step.kill()
        assert step.finish().returncode == -signal.SIGKILL
    assert Path(runner.run().seen["click"]).is_relative_to(runner.cache)


def test_an_unwritable_tool_cache_gives_way_to_the_temp_folder(runner):
    assert Path(runner.run(RUNNER_TOOL_CACHE="/proc/read-only").seen["click"]).is_relative_to(runner.temp)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to give a folder away")
def test_code_in_another_users_folder_is_not_run(runner):
    assert runner.run().returncode == 0
    os.chown(runner.cache / "gpu-hygiene-0", 65534, 65534)
    assert Path(runner.run().seen["tool"]).is_relative_to(runner.temp)
