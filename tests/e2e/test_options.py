"""Options as variables, and wrong usage."""

import pytest

from tests.e2e.checks import FOREVER, assert_ended, assert_fit, assert_spared


@pytest.mark.parametrize("name", ["GPU_HYGIENE_MAX_USED_MIB", "MAX_USED_MIB"])
def test_a_variable_sets_an_option_and_the_command_line_wins(gpu, runner, name):
    gpu.leak(2_000)
    job = runner.job(env={name: 3_000})
    assert (job.tool("preflight").code, job.tool("preflight --max-used-mib 1000").code) == (0, 1)


def test_the_grace_has_a_second_name(gpu, runner):
    left = runner.leftover(gpu).catch_term()
    job = runner.job()
    assert job.tool("run", env={"TOKENSPEED_AMD_GPU_WAIT_AFTER_TERM": "soon"}).code == 2
    assert_ended(job.tool("run", env={"TOKENSPEED_AMD_GPU_WAIT_AFTER_TERM": 0, "GPU_HYGIENE_KILL_WAIT": FOREVER}), left)


def test_empty_values_are_unset(gpu, runner):
    left = runner.leftover(gpu)
    names = ["SCOPE", "PROTECT", "LEFTOVER", "DRY_RUN", "TERM_GRACE", "MIN_GPUS", "DEVICES", "JUNIT"]
    assert_ended(runner.job().tool("run --exclude ''", env={f"GPU_HYGIENE_{name}": "" for name in names}), left)


@pytest.mark.parametrize(("value", "lives"), [("true", True), ("1", True), ("false", False), ("0", False)])
def test_a_flag_as_a_variable(gpu, runner, value, lives):
    left = runner.leftover(gpu)
    step = runner.job().tool("clean", env={"GPU_HYGIENE_DRY_RUN": value})
    assert (step.code, left.alive) == (0, lives)


@pytest.mark.parametrize("devices", ["0,2", "0 2", "0\n2\n", " 2,\r\n 0, 0,"])
def test_lists_take_commas_spaces_or_lines(node, runner, devices):
    node.nvidia(3)
    step = runner.job().tool("run", env={"GPU_HYGIENE_DEVICES": devices})
    assert_fit(step)
    assert sorted(step.outputs["clean-gpus"].split(",")) == ["0", "2"]


def test_patterns_take_lines_only_and_a_blank_line_matches_nothing(gpu, runner):
    kept = [runner.leftover(gpu, command=command) for command in ("python3 serve.py", "python3 xxx.py")]
    left = runner.leftover(gpu)
    assert_ended(runner.job().tool("run", env={"GPU_HYGIENE_PROTECT": "python3 serve\n\nx{2,3}\n"}), left)
    assert all(each.alive for each in kept)


def test_a_pattern_that_matches_the_tool_itself(gpu, runner):
    job = runner.job()
    assert_spared(job.tool("run --scope all --leftover ."), job, runner.listener, runner.script)


@pytest.mark.parametrize(
    "arguments",
    [
        "run --scope everything",
        "run --protect '('",
        "run --term-grace -1",
        "run --kill-wait nan",
        "run --min-gpus 0",
        "run --max-used-percent 101",
        "run --devices 7",
        "run --devices GPU-00000000-0000-0000-0000-000000000000",
        "run --exclude renderD200",
        "run --no-such-option",
        "run surplus",
        "clean --scope everything",
        "clean --devices 7",
        "status --devices 7",
        "preflight --devices first",
        "tidy",
    ],
)
def test_wrong_usage_exits_2_and_touches_nothing(gpu, runner, arguments):
    left = runner.leftover(gpu).catch_term()
    step = runner.job().tool(arguments)
    assert (step.code, left.alive, left.terms) == (2, True, 0)
    assert step.log
    assert "Traceback" not in step.log


def test_a_wrong_variable_is_named_even_when_only_warning(gpu, runner):
    step = runner.job().tool("run --warn-only", env={"GPU_HYGIENE_SCOPE": "al"})
    assert (step.code, "GPU_HYGIENE_SCOPE" in step.log) == (2, True)
