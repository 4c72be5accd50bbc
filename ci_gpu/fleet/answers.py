"""Makes each host's Report from what it sent back, which is outside text, or from why it sent nothing."""

from __future__ import annotations

import json
import math
import re
from functools import cache
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from ci_gpu.fleet.remote import REFUSED, TOO_OLD
from ci_gpu.fleet.shell import MOST_BYTES
from ci_gpu.fleet.ssh import SSH_FAILED, Exchange
from ci_gpu.model.findings import Code, Finding, Level, Reason, Status
from ci_gpu.model.report import Report, Stage, sanitised
from ci_gpu.report import redact
from ci_gpu.util.tuples import NamedTuple

T = TypeVar("T")
NOT_FOUND = 127
NEEDS_PYTHON = "Install Python 3.9 or newer there, or name one with --remote-python."


class NoReport(NamedTuple):
    """Why a host has no report. The headline is the same for like hosts, and what ssh said may name the host."""

    code: Code
    headline: str
    remedy: str = ""
    said: str = ""

    @property
    def finding(self) -> Finding:
        level = Level.SKIPPED if self.code is Code.CANCELLED else Level.ERROR
        name = {Code.HOST_PYTHON: "python", Code.HOST_OPTIONS: "options"}.get(self.code, "ssh")
        return Finding(self.code, name, level, f"{self.headline} {self.said}".strip(), self.remedy)


_NOT_UNDERSTOOD = NoReport(Code.HOST_ANSWER, "Its answer cannot be understood.", "Run the check on that host by hand.")


def report_of(host: str, exchange: Exchange, command: str) -> Report:
    seconds = round(max(exchange.ended - exchange.began, 0), 3) if exchange.began else 0
    report = outcome_of(exchange, Report)
    if isinstance(report, Report) and not report.stages:
        report = _NOT_UNDERSTOOD
    if isinstance(report, NoReport):
        stages = (Stage(command, seconds, (report.finding,)),)
        report = Report(command, host, Status.FAILED, Reason.NONE, 1, report.headline, stages=stages)
    done: Report = sanitised(report._replace(host=host, hosts=(), seconds=seconds))
    return done


def outcome_of(exchange: Exchange, expected: type[T]) -> T | NoReport:
    """Gives a host's answer as a value of the expected type, whose strings are not yet safe to print."""
    if not exchange.answer or exchange.flooded:
        return _silence(exchange)
    try:
        return _answer(exchange.answer.decode(), expected)
    except (ValueError, TypeError, KeyError, RecursionError, OverflowError):
        return _NOT_UNDERSTOOD


def _answer(line: str, expected: type[T]) -> T | NoReport:
    kind, _, rest = line.partition(" ")
    if kind == TOO_OLD:
        return NoReport(Code.HOST_PYTHON, f"Its Python, {rest[:20]}, is too old.", NEEDS_PYTHON)
    if kind == REFUSED:
        return NoReport(Code.HOST_OPTIONS, "The options do not fit it.", said=f"{str(json.loads(rest))[:500]}.")
    answer: T = _revive(json.loads(line), expected)
    return answer


def _silence(exchange: Exchange) -> NoReport:
    said = redact.mask(b" ".join(list(exchange.last_words)[-2:]).decode(errors="replace").strip())
    if exchange.flooded:
        return NoReport(Code.HOST_ANSWER, f"It sent more than {MOST_BYTES >> 20} MiB.", "Check its login scripts.")
    if exchange.dead_gateway:
        remedy = "Check that the gateway is up, and that its Python has ClusterShell."
        return NoReport(Code.HOST_UNREACHABLE, f"Its gateway, {exchange.dead_gateway}, failed.", remedy, said)
    if exchange.timed_out and exchange.greeted:
        return NoReport(Code.HOST_HUNG, "It hung during the check.", "Look in its kernel log, then reboot it.")
    if exchange.timed_out:
        remedy = "Check that it is up, and that a login there does not hang."
        return NoReport(Code.HOST_UNREACHABLE, "It gave no answer within --connect-timeout.", remedy, said)
    if not exchange.ended:
        return NoReport(Code.CANCELLED, "It had not answered when the run was cancelled, so what it did is not known.")
    if exchange.dropped:
        remedy = "If it is behind a jump host, lower --fanout, or give that host a ControlMaster."
        return NoReport(Code.HOST_UNREACHABLE, "It cannot be reached.", remedy, said)
    if exchange.status == SSH_FAILED:
        remedy = "Check that `ssh -oBatchMode=yes HOST` works."
        return NoReport(Code.HOST_UNREACHABLE, "It cannot be reached.", remedy, said)
    if exchange.status == NOT_FOUND or (not exchange.greeted and re.search("(?i)not found|no such file", said)):
        return NoReport(Code.HOST_PYTHON, "It has no Python.", NEEDS_PYTHON, said)
    return NoReport(Code.HOST_ANSWER, f"The check ended with exit status {exchange.status} and no report.", said=said)


def _revive(data: Any, kind: Any) -> Any:
    """Makes a value of this type from JSON's. Raises TypeError, ValueError or KeyError if the data is not one."""
    origin, arguments = get_origin(kind), get_args(kind)
    if type(None) in arguments:
        return None if data is None else _revive(data, arguments[0])
    if origin is tuple:
        return tuple(_revive(each, arguments[0]) for each in _checked(data, list))
    if origin:
        return {name: _revive(each, arguments[1]) for name, each in _checked(data, dict).items()}
    if kind in (int, float):
        if not (math.isfinite(_checked(data, int, float)) and abs(data) < 1e15):
            raise ValueError
        return int(data) if kind is int else data
    if issubclass(kind, (str, bool)):  # an enum refuses a word that is not its own
        return kind(_checked(data, bool if kind is bool else str))
    return kind(*(_revive(data[name], each) for name, each in _field_types(kind).items()))


_field_types = cache(get_type_hints)


def _checked(data: Any, *kinds: type) -> Any:
    if not isinstance(data, kinds):
        raise TypeError
    return data
