"""The rules on made-up process tables, for the shapes that are hard to stage with real processes."""

import pytest

from ci_gpu.judge.ownership import Ownership
from ci_gpu.judge.usage import attribute
from ci_gpu.model import NVIDIA, Account, Gpu, Inventory, Process, Registration, Visibility
from ci_gpu.process_table import ProcessTable
from ci_gpu.settings import Settings

UNIT = "/system.slice/actions.runner.octo.a.service"
OLD, NEW = (f"github_{n}0000000-0000-0000-0000-000000000000" for n in (1, 2))


def job(tracking=OLD, runner="a"):
    return {
        "RUNNER_TRACKING_ID": tracking,
        "RUNNER_NAME": runner,
        "GITHUB_RUN_ID": "7",
        "RUNNER_TEMP": f"/{runner}/w/t",
    }


def process(pid, ppid, started, name="python3", **facts):
    return Process(pid, ppid, started, name, **{"uid": 1000, "cgroup": UNIT, **facts})


def verdict(*others, wrapper="bash", visibility=Visibility(), named="a"):  # noqa: B008
    """On pid 50, with runner `a` in a job that began at tick 500."""
    host = [
        process(1, 0, 0, "systemd", cgroup="/init.scope"),
        process(10, 1, 100, wrapper),
        process(11, 10, 101, "Runner.Listener", registration=Registration("/a", named, ("/a/w",))),
        process(12, 11, 500, "Runner.Worker"),
        process(99, 1, 900, cgroup="/user.slice/session-1.scope"),
    ]
    table = ProcessTable([*host, *others], 99, 1000, visibility)
    found = Ownership(table, Settings(), {}, 1000).verdict(table.by_pid[50])
    return "in doubt" if found.in_doubt else found.kind


@pytest.mark.parametrize(("started", "kind"), [(499, "leftover"), (500, "live"), (501, "live")])
def test_a_tie_in_start_time_goes_to_the_running_job(started, kind):
    assert verdict(process(50, 1, started, wiped=True)) == kind


def test_a_subreaper_around_the_runner_does_not_make_a_running_jobs_orphan_old():
    assert verdict(process(50, 10, 600, wiped=True), wrapper="tini") == "live"
    assert verdict(process(50, 10, 400, wiped=True), wrapper="tini") == "leftover"


def test_what_the_runners_start_script_also_started_is_no_leftover():
    assert verdict(process(40, 10, 100), process(50, 40, 102)) == "foreign"


def test_a_parent_younger_than_its_child_is_a_namesake():
    assert verdict(process(40, 1, 450, env=job()), process(50, 40, 300, cgroup="/other")) == "foreign"


def test_an_old_tree_that_works_for_the_running_job_is_spared_between_its_steps():
    server = process(50, 1, 300, env=job())
    assert verdict(server, process(51, 50, 600, env=job(NEW))) == "in doubt"
    assert verdict(server, process(51, 50, 600, env=job(OLD))) == "leftover"


def test_an_earlier_jobs_id_on_a_late_orphan_is_not_taken_for_the_running_jobs():
    assert verdict(process(13, 12, 510, env=job(NEW)), process(50, 1, 600, env=job(OLD))) == "in doubt"


@pytest.mark.parametrize(
    ("facts", "kind"),
    [
        ({}, "leftover"),
        ({"visibility": Visibility(complete=False)}, "in doubt"),
        ({"named": ""}, "in doubt"),  # that runner's folder is unreadable, so it may be the one
    ],
)
def test_a_runner_is_gone_only_if_we_would_have_seen_it(facts, kind):
    assert verdict(process(50, 1, 600, env=job(runner="b"), cgroup="/other"), **facts) == kind


def test_a_rank_that_came_over_ssh_from_a_runner_elsewhere_is_spared():
    sshd = process(40, 1, 200, "sshd", cgroup="/other")
    assert verdict(sshd, process(50, 40, 300, env=job(runner="b"), cgroup="/other")) == "in doubt"


def test_a_service_that_runs_from_the_work_folder_is_no_orphan():
    facts = {"wiped": True, "paths": frozenset({"/a/w/repo"})}
    assert verdict(process(50, 1, 300, cgroup="/system.slice/serve.service", **facts)) == "foreign"
    assert verdict(process(50, 1, 300, cgroup="/user.slice/session-2.scope", **facts)) == "leftover"


def test_a_process_whose_files_do_not_answer_is_spared():
    assert verdict(process(50, 1, 300, blocked=True)) == "in doubt"


@pytest.mark.parametrize(("mapped", "computes"), [((), False), (("/dev/nvidia0",), True)])
def test_the_heir_to_an_ended_pid_gets_its_account_only_with_a_mapping_of_its_own(mapped, computes):
    gpu = Gpu(NVIDIA, 0, file="/dev/nvidia0", used=1 << 30, accounts=(Account(50, 1 << 30),))
    heir = process(50, 1, 950, devices=frozenset({gpu.file}), mapped=frozenset(mapped))
    usage = attribute(Inventory((gpu,)), ProcessTable([heir], 50, 1000, Visibility()), [(50, 300)])
    assert usage.uses[50].computes == computes
