"""Libraries that are slow to load stay off the path of a check."""

import pytest

TRACED = {"PYTHONPROFILEIMPORTTIME": "1"}


@pytest.mark.parametrize("command", ["run", "status", "clean", "preflight"])
def test_a_check_imports_no_slow_library(gpu, runner, command):
    runner.leftover(gpu)
    log = runner.job().tool(command, env=TRACED).log
    assert [name for name in ("click", "psutil", "prometheus_client") if name in log] == []
    assert "ci_gpu.pipeline.stages" in log
