"""The Python API, called from a job's own program."""

import json
import shlex
import sys
import textwrap

import pytest

from tests.sim import CHECKOUT


def python(job, program, **how):
    """Runs a program that has imported ci_gpu, and gives its step."""
    source = "import ci_gpu\n" + textwrap.dedent(program)
    step = job.step(shlex.join([sys.executable, "-c", source]), env={"PYTHONPATH": str(CHECKOUT)}, **how)
    assert step.code == 0, step.log
    return step


def test_run_ends_a_leftover_and_gives_the_fields_of_the_json_report_in_silence(gpu, runner):
    left = runner.leftover(gpu)
    step = python(
        runner.job(),
        """
        import os, pathlib
        report = ci_gpu.run(term_grace="1s", devices=[0], json=pathlib.Path(os.environ["OUT"], "report.json"))
        assert isinstance(report, ci_gpu.Report)
        assert (report.ok, report.status, report.killed, report.gpus[0].fit) == (True, "cleaned", 1, True)
        pathlib.Path(os.environ["OUT"], "fields").write_text(" ".join(report._fields))
        """,
    )
    assert (left.alive, step.log, step.outputs) == (False, "", {})
    assert set((step.out / "fields").read_text().split()) == set(json.loads((step.out / "report.json").read_text()))


@pytest.mark.parametrize("call", ["status()", "preflight()", "run(dry_run=True)", "run(warn_only=True, dry_run=1)"])
def test_an_unfit_gpu_is_not_ok_whatever_the_exit_status(gpu, runner, call):
    left = runner.leftover(gpu)
    step = python(runner.job(), f"report = ci_gpu.{call}; print(report.ok, report.reason)")
    assert (step.log.strip(), left.alive) == ("False busy", True)


@pytest.mark.parametrize(("keywords", "error"), [("dryrun=True", "TypeError"), ("term_grace='soon'", "ValueError")])
def test_a_wrong_keyword_touches_nothing(gpu, runner, keywords, error):
    left = runner.leftover(gpu)
    step = python(
        runner.job(),
        f"""
        try:
            ci_gpu.clean({keywords})
        except Exception as error:
            print(type(error).__name__)
        """,
    )
    assert (step.log.strip(), left.alive) == (error, True)


def test_a_list_of_patterns_protects_each(gpu, runner):
    kept = [runner.leftover(gpu, command=command) for command in ("python3 serve.py", "python3 index.py")]
    left = runner.leftover(gpu)
    python(runner.job(), "assert ci_gpu.clean(protect=['serve', 'index']).killed == 1")
    assert [each.alive for each in (*kept, left)] == [True, True, False]


def test_it_works_from_a_thread_and_leaves_the_handlers_and_the_environment(gpu, runner):
    left = runner.leftover(gpu)
    python(
        runner.job(env={"GPU_HYGIENE_GITHUB_TOKEN": "secret"}),
        """
        import concurrent.futures, os, signal
        signal.signal(signal.SIGTERM, print)
        state = lambda: ([signal.getsignal(each) for each in signal.valid_signals()], dict(os.environ))
        before = state()
        assert concurrent.futures.ThreadPoolExecutor().submit(ci_gpu.run).result().killed == 1
        assert ci_gpu.run().ok
        assert state() == before
        """,
    )
    assert not left.alive


def test_the_caller_outlives_a_cleaning_of_everything_that_matches_it(gpu, runner):
    step = python(runner.job(), "print(ci_gpu.clean(scope='all', after_job=True, leftover='ci_gpu').killed)")
    assert step.log.strip() == "0"


def test_importing_the_package_imports_none_of_its_modules(gpu, runner):
    step = python(runner.job(), "import sys; print([name for name in sys.modules if name.startswith('ci_gpu.')])")
    assert step.log.strip() == "[]"
