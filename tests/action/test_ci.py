"""The workflows and shell scripts pass their linters, and CI lets only `gpu` tests skip."""

import os
import subprocess
import sys

import pytest

from tests.action.support import ROOT, program

SHELL_SCRIPTS = [
    ROOT / "action/start.sh",
    ROOT / ".ci/run",
    ROOT / ".ci/toolkits",
    *sorted(ROOT.glob("scripts/[a-z]*")),
]
LINTERS = {
    "actionlint": sorted(ROOT.glob(".github/workflows/*.yml")),
    "shellcheck": [path for path in SHELL_SCRIPTS if path.is_file() and path.suffix != ".py"],
    "zizmor": ["--offline", "action.yml", ".github"],
}


@pytest.mark.parametrize("linter", LINTERS)
def test_linter_finds_nothing(linter):
    done = subprocess.run([program(linter), *LINTERS[linter]], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("source", "allowed"),
    [
        ("@pytest.mark.gpu\ndef test(): pytest.skip('no GPU')", True),
        ("@pytest.mark.xfail\ndef test(): assert False", True),
        ("def test(): pytest.skip('no Docker')", False),
        ("@pytest.mark.skip\ndef test(): pass", False),
        ("pytest.importorskip('absent')", False),
    ],
)
def test_only_gpu_tests_may_skip(tmp_path, source, allowed):
    (tmp_path / "test_one.py").write_text(f"import pytest\n{source}\n")
    command = [sys.executable, "-m", "pytest", "-p", "no_skips"]
    environ = {**os.environ, "PYTHONPATH": str(ROOT / ".ci")}
    done = subprocess.run(command, cwd=tmp_path, env=environ, capture_output=True, text=True)
    assert (done.returncode == 0) == allowed, done.stdout
    assert ("Only `gpu` tests may skip" in done.stdout) != allowed
