"""The one verdict, on made-up nodes."""

from types import SimpleNamespace

import pytest

from ci_gpu.config.commands import RUN
from ci_gpu.config.settings import Settings
from ci_gpu.model.findings import Code, Level, Status
from ci_gpu.model.gpu import MIB, NVIDIA, Gpu, Inventory
from ci_gpu.model.process import Process, Visibility
from ci_gpu.model.process_table import ProcessTable
from ci_gpu.pipeline import stages
from ci_gpu.pipeline.verdict import verdict_on
from ci_gpu.report.compose import compose


def report_on(observe, export=None, **options):
    settings = Settings(release_timeout=0, probe="off", **options)
    node = SimpleNamespace(is_real=False, problems=[], observe=observe, sample=lambda _: observe()[0])
    state = stages.run(RUN, settings, {}, node, lambda _: None)
    return compose(state, verdict_on(state, settings, {}, export), settings, "host")


def one_full_gpu_of_two(*_):
    gpus = [Gpu(NVIDIA, n, uuid=f"GPU-{n}", file=f"/dev/nvidia{n}", used=n * 30_000 * MIB) for n in range(2)]
    return Inventory(tuple(gpus)), ProcessTable([Process(1, 0, 0, "init")], 1, 9, Visibility(True))


def test_a_run_on_fewer_gpus_passes_once_the_job_has_its_mask():
    report = report_on(one_full_gpu_of_two, lambda _: "", min_gpus=1)
    assert (report.status, report.exit_status) == (Status.DEGRADED, 0)
    assert report.exported["CUDA_VISIBLE_DEVICES"] == "GPU-0"


def test_it_fails_if_the_job_cannot_be_given_its_mask():
    report = report_on(one_full_gpu_of_two, lambda _: "The disk is full.", min_gpus=1)
    assert (report.status, report.exit_status, report.exported) == (Status.FAILED, 1, {})
    assert Code.WRITE_FAILED in [finding.code for finding in report.worst_first(Level.ERROR)]


@pytest.mark.parametrize("debug", [False, True])
def test_a_crash_fails_the_gate_and_only_debug_shows_its_traceback(debug):
    report = report_on(lambda *_: 1 / 0, debug=debug)
    assert (report.ok, report.exit_status) == (False, 1)
    assert [finding.code for finding in report.worst_first(Level.ERROR)] == [Code.INTERNAL_ERROR]
    assert ("Traceback (most recent call last):" in report.debug) == debug
