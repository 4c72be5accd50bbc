"""The `launch` command."""

from __future__ import annotations

import errno
import os
import select
import shutil
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import closing

from ci_gpu.config.settings import LaunchSettings
from ci_gpu.host import proc
from ci_gpu.launch import devices, ranks
from ci_gpu.launch.guardian import Program
from ci_gpu.launch.stdin_script import reads_script_from_stdin
from ci_gpu.launch.supervisor import Exit, Supervisor
from ci_gpu.model.findings import Code, Finding, Level, Reason, Status
from ci_gpu.model.report import Report, Stage, sanitised
from ci_gpu.report import text
from ci_gpu.report.formats import console, github
from ci_gpu.report.publish import Writer
from ci_gpu.util import cancelling
from ci_gpu.util.errors import CANCELLED_EXIT_STATUS, UsageError

TIMED_OUT, CANNOT_RUN, NOT_FOUND = 124, 126, 127  # as with timeout(1)


def launch(world_size: int, argv: Sequence[str], settings: LaunchSettings, environ: Mapping[str, str]) -> int:
    if reads_script_from_stdin(argv):
        raise UsageError("ranks get no standard input, so this command would run no script; give it a file, or use -c")
    environments = ranks.environments(world_size, environ, devices.find(environ))
    if not shutil.which(argv[0]):
        exists = "/" in argv[0] and os.path.exists(argv[0])
        message = f"Cannot run {argv[0]}: {'it is not an executable file' if exists else 'there is no such program'}."
        return _report(
            [Finding(Code.RANK_FAILED, "program", Level.ERROR, message)],
            CANNOT_RUN if exists else NOT_FOUND,
            0,
            settings,
            environ,
        )
    names = [env["RANK"] for env in environments]
    began = time.monotonic()
    ending: list[int] = []

    def relay(place: int, stream: int, line: bytes) -> None:
        line = f"[rank {names[place]}] ".encode() + line + b"\n" * (not line.endswith((b"\r", b"\n")))
        while line:
            try:
                line = line[os.write(stream, line) :]
            except BlockingIOError:
                select.select([], [stream], [])
            except OSError as error:
                if error.errno == errno.EPIPE and not ending:  # as the ranks would have met it themselves
                    end(128 + signal.SIGPIPE)
                return

    def end(status: int) -> None:
        ending.append(status)
        group.stop()

    def time_is_up(*_: object) -> None:
        if not ending and len(group.exits) < len(programs):
            end(TIMED_OUT)

    # Held back until there is a group to stop.
    signal.pthread_sigmask(signal.SIG_BLOCK, cancelling.SIGNALS)
    programs = [Program(argv, env) for env in environments]
    dumper = None
    if settings.dump:
        from ci_gpu.launch.dumper import Dumper

        dumper = Dumper(settings.dump)
    with closing(Supervisor(programs, settings.grace, True, relay if settings.prefix else None, dumper)) as group:
        cancelling.handle(lambda *_: end(CANCELLED_EXIT_STATUS))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, cancelling.SIGNALS)
        for place in range(len(programs) if settings.prefix else 0):
            group.send(place, "")
        # A signal, since we may be stuck writing to a reader that has stalled.
        signal.signal(signal.SIGALRM, time_is_up)
        signal.setitimer(signal.ITIMER_REAL, settings.timeout)
        while not group.is_over:
            group.attend(None)
    failed = next((each.status for each in group.exits.values() if each.status and not each.stopped), 0)
    status = failed or (ending[0] if ending else max(each.status for each in group.exits.values()))
    findings = [_rank(name, group.exits[place], status) for place, name in enumerate(names)]
    if dumper:
        findings += dumper.finish(was_due=any(each.stopped for each in group.exits.values()))
    if group.survivors:
        message = f"No signal of ours can end pid {text.some([_survivor(pid) for pid in group.survivors])}."
        findings.append(
            Finding(
                Code.RANK_SURVIVORS,
                "survivors",
                Level.WARNING,
                message,
                "They are another user's, or stuck in state D.",
            )
        )
    return _report(findings, status, time.monotonic() - began, settings, environ)


def _survivor(pid: int) -> str:
    process = proc.basics(pid)
    return text.pid_and_wait(process) if process else str(pid)


def _rank(rank: str, ended: Exit, status: int) -> Finding:
    name, took = f"rank {rank}", f"{ended.seconds:.1f} s"
    if ended.error:
        return Finding(Code.RANK_FAILED, name, Level.ERROR, f"Rank {rank} could not be started: {ended.error}.")
    if ended.stopped:
        if status == TIMED_OUT:
            return Finding(Code.RANK_STOPPED, name, Level.ERROR, f"Rank {rank} was stopped after {took}, by --timeout.")
        return Finding(
            Code.RANK_STOPPED, name, Level.SKIPPED, f"Rank {rank} was stopped after {took}, for no fault of its own."
        )
    return Finding(
        Code.RANK_FAILED if ended.status else Code.RANK_EXITED,
        name,
        Level.ERROR if ended.status else Level.OK,
        f"Rank {rank} {ended} after {took}.",
    )


def _report(
    findings: list[Finding], status: int, seconds: float, settings: LaunchSettings, environ: Mapping[str, str]
) -> int:
    """Standard output is the ranks'."""
    stages = (Stage("launch", seconds, tuple(findings)),)
    report = Report(
        "launch",
        os.uname().nodename,
        Status.FAILED if status else Status.CLEAN,
        Reason.NONE,
        status,
        "",
        stages=stages,
        seconds=seconds,
    )
    writer = Writer(sanitised(report))
    writer.save("junit", settings.junit)
    problems = [
        f"gpu-hygiene: {each.text}" for each in writer.report.worst_first(Level.ERROR, Level.WARNING, Level.NOTICE)
    ]
    console.emit(sys.stderr, list(github.annotate(writer.report)) if github.is_active(environ) else problems)
    return status
