"""What engines, other hosts and earlier releases hand us, and what we hand to Prometheus and GitHub."""

import json
import re
import shlex
from contextlib import suppress
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ci_gpu.fleet import answers
from ci_gpu.fleet.remote import REFUSED, TOO_OLD
from ci_gpu.fleet.ssh import Exchange
from ci_gpu.host import container_facts
from ci_gpu.model.findings import Code, Finding, Level, Reason, Status
from ci_gpu.model.report import BurnRow, GpuRow, ProcessRow, Report, Stage, sanitised
from ci_gpu.report.formats import console, github, json_file, junit, metrics, summary
from ci_gpu.runner import env_file, hook_script
from ci_gpu.util.sanitise import sanitise
from tests.sim.step import parse_variables
from tests.stress.inputs import damaged, made_of, seeded

thorough = settings(seeded, max_examples=600)
words = made_of(*"\\\"'%{}=,:#", "::", "##[", "%0A", "<<", "$(x)", "# gpu-hygiene: {}")
GPU = GpuRow("0", "NVIDIA", "H100", "GPU-a", "0000:61:00.0", "575", 81_920, 900, 0, True, False, "busy")
REPORT = Report(
    *("preflight", "gpu-1", Status.FAILED, "busy", 1, "0 of 1 GPU is fit."),
    gpus=(GPU,),
    processes=(ProcessRow(7, 1, "ci", "S", 60, ("0",), 900, "", "python3", "foreign", "no tie", "", "", "spared"),),
    burns=(BurnRow("0", True, {"bf16": 700.0}, 9, 100, 60, 600),),
    stages=(
        Stage("preflight", 0.1, (Finding(Code.GPU_BUSY, "GPU 0", Level.ERROR, "It is busy.", "Wait.", Reason.BUSY),)),
    ),
)
INSPECTED = {
    "Id": "ab" * 32,
    "Name": "/serve",
    "Created": "2025-01-02T03:04:05.123456789Z",
    "RestartCount": 1,
    "Mounts": [{"Source": "/home/ci/_work/"}],
    "Config": {"Image": "vllm", "Env": ["RUNNER_NAME=a"], "Labels": {"a": ""}, "Healthcheck": {"Test": ["CMD", "x"]}},
    "NetworkSettings": {"Ports": {"80/tcp": [{"HostPort": "8000"}]}, "Networks": {"bridge": {}}},
    "HostConfig": {
        "DeviceRequests": [{"Count": 2}, {"DeviceIDs": ["3"]}, {"Driver": "cdi", "DeviceIDs": ["nvidia.com/gpu=4"]}],
        "Devices": [{"PathOnHost": "/dev/dri", "PathInContainer": "/dev/dri"}],
        "RestartPolicy": {"Name": "always"},
        "Runtime": "nvidia",
    },
}


@thorough
@given(damaged(INSPECTED))
def test_an_engines_description_gives_a_container_or_an_error_that_its_caller_expects(facts):
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        box = container_facts.container(facts, ("docker",), 500)
        assert box.began <= 500
        assert all(isinstance(each, str) for each in (box.name, box.image, *box.gpus, *box.labels, *box.networks))


def report_from(answer: bytes):
    exchange = Exchange()
    exchange.answer, exchange.status, exchange.began, exchange.ended = answer, 0, 1.0, 1.0
    return answers.report_of("gpu-1", exchange, "preflight")


def test_a_hosts_report_arrives_whole():
    assert report_from(json_file.render(REPORT).encode()) == REPORT


@thorough
@given(damaged(json_file.plain(REPORT)).map(json.dumps))
def test_a_damaged_answer_fails_its_host_and_can_be_shown(answer):
    report = report_from(answer.encode())
    assert report.status == Status.FAILED
    assert all(each.render(report) for each in (json_file, junit, metrics, summary))
    assert all(line.isprintable() for line in console.Log({}).lines(report))


@seeded
@given(made_of(f"{REFUSED} ", f"{TOO_OLD} ", *'[]{}":,', "[" * 5000, "null"))
def test_any_other_answer_fails_its_host(answer):
    report = report_from(answer.encode(errors="surrogateescape"))
    assert (report.status, report.exit_status, report.headline.isprintable()) == (Status.FAILED, 1, True)


@seeded
@given(st.none() | words.filter(lambda text: not re.search("[\r\n\0]", text)), words)
def test_a_hook_script_gives_its_record_and_its_command_back(previous, option):
    record = hook_script.Record(env_file.Undo(previous, "\r\n"), True, 1.5, 2.5, "", [option], ["gpu-hygiene"])
    hook = hook_script.HOOKS[0]
    script = hook_script.render(hook, record, "/runner", "timeout", 60)
    assert hook_script.record_of(script) == hook_script.record_of(hook_script.render_leftover(hook, record)) == record
    assert shlex.split(script.rpartition(" --runner-dir=/runner ")[2].rpartition(" || code=")[0]) == [option]


def test_a_hook_record_that_is_nested_too_deeply_is_refused():
    with pytest.raises(ValueError, match="damaged"):
        hook_script.record_of("# gpu-hygiene: " + "[" * 100_000)


@seeded
@given(damaged({"format": 1, "previous": "/a.sh", "newline": "", "created": False, "since": 1, "until": 0}))
def test_a_damaged_hook_record_is_refused_or_can_be_undone(facts):
    try:
        record = hook_script.record_of(f"#!/bin/bash\n# gpu-hygiene: {json.dumps(facts)}\n")
    except ValueError:
        return
    assert "/ours.sh" not in env_file.take_out("HOOK=/ours.sh\n", "HOOK", "/ours.sh", record.undo)
    assert hook_script.render_leftover(hook_script.HOOKS[0], record._replace(until=max(record.since, record.until)))


@seeded
@given(words)
def test_a_metrics_label_is_read_back_as_it_was(uuid):
    page = metrics.render(sanitised(REPORT._replace(gpus=(GPU._replace(uuid=uuid),))))
    label = r'\w+="(?:[^"\\]|\\["\\])*"'
    samples = [line for line in page.splitlines() if not line.startswith("# ")]
    assert all(re.fullmatch(rf"\w+(\{{{label}(,{label})*\}})? [0-9.e+]+", line) for line in samples)
    assert json.loads(re.search(label.replace(r"\w+=", "uuid="), page)[0].partition("=")[2]) == sanitise(uuid)


@seeded
@given(words)
def test_the_runner_reads_outputs_and_annotations_back_as_they_were(text):
    safe = sanitise(text[:1000])
    assert parse_variables(github.assignments({"a": text[:1000], "b": "1"})) == {"a": safe, "b": "1"}
    title, message = re.fullmatch("::error title=([^:,]*)::(.*)", github.annotation(Level.ERROR, safe, safe)).groups()
    assert (unquote(title), unquote(message)) == (f"gpu-hygiene: {safe}", safe)
