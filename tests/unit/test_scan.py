"""Processes that change between the scan and the making of the process table. All are children of the test."""

import os
import subprocess

from ci_gpu.host import clock, proc
from ci_gpu.host.scan import Scanner
from ci_gpu.model.process import TICKS


def shell(script):
    return subprocess.Popen(["/bin/sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def table_of(scanner, pid):
    return scanner.table((), [pid], ())[1]


def test_a_child_whose_parent_goes_meanwhile_has_its_new_parent():
    with shell("exec 3<&0; cat <&3 & echo $!; wait") as parent:
        child = int(parent.stdout.readline())
        scanner = Scanner(os.getpid()).scan()
        parent.kill()
        parent.wait()
        assert table_of(scanner, child).by_pid[child].ppid == proc.basics(child).ppid != parent.pid


def test_a_parent_that_the_listing_missed_is_found():
    with shell("exec 3<&0; cat <&3 & echo $!; wait") as parent:
        child = int(parent.stdout.readline())
        scanner = Scanner(os.getpid()).scan_these([pid for pid in proc.pids() if pid != parent.pid], clock.now())
        table = table_of(scanner, child)
        assert [each.pid for each in table.lineage(table.by_pid[child])[:3]] == [child, parent.pid, os.getpid()]


def test_a_process_that_becomes_another_program_is_judged_by_its_new_name():
    with shell("echo; read _; exec cat") as child:
        child.stdout.readline()
        scanner = Scanner(os.getpid()).scan()
        os.write(child.stdin.fileno(), b"\nagain\n")
        child.stdout.readline()
        process = table_of(scanner, child.pid).by_pid[child.pid]
        assert (process.name, process.argv) == ("cat", ("cat",))


def test_a_newcomer_is_read_closely_however_many_sweeps_come_first():
    scanner = Scanner(os.getpid()).scan()
    # An orphan, so that it is not read for being our relative.
    with shell("exec 3<&0; GITHUB_RUN_ID=7 sh -c 'echo $$; read _' <&3 &") as parent:
        orphan = int(parent.stdout.readline())
        parent.wait()
        assert scanner.scan().scan().table((), (), ())[1].by_pid[orphan].env["GITHUB_RUN_ID"] == "7"


def test_bystanders_are_read_again_after_a_second(monkeypatch):
    read, real = [], proc.with_devices
    monkeypatch.setattr(proc, "with_devices", lambda process: read.append(process.pid) or real(process))
    scanner = Scanner(os.getpid())
    for later in (0, 0, 2 * TICKS):
        scanner.scan_these([os.getpid()], clock.now() + later if later else 0)
    assert read == [os.getpid()] * 2
