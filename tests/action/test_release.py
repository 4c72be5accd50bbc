"""scripts/release, and the action as its tags ship it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from ci_gpu import __version__
from tests.action.support import Runner, commit_project, replace_tool, sh

TAG = f"v{__version__}"
MAJOR = TAG.split(".")[0]
ELF_MACHINES = {"x86_64": 62, "aarch64": 183}


@pytest.fixture(scope="module")
def released(tmp_path_factory, wheels):
    """A repository in which a release was made."""
    repository = commit_project(tmp_path_factory.mktemp("release") / "repository")
    environ = {**os.environ, "PYTHON": sys.executable, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels)}
    assert sh(repository / "scripts/release", env=environ).split() == [f"refs/tags/{TAG}", f"+refs/tags/{MAJOR}"]
    return repository


@pytest.fixture
def download(released, tmp_path):
    sh("git", "clone", "--branch", MAJOR, released, tmp_path / "download")
    return tmp_path / "download"


def test_the_tags_are_main_plus_the_bundle(released):
    git = ("git", "-C", released)
    assert sh(*git, "rev-parse", MAJOR, f"{MAJOR}^") == sh(*git, "rev-parse", TAG, "main")
    assert all(path.startswith("action/vendor/") for path in sh(*git, "diff", "--name-only", "main", TAG).split())
    assert "action/vendor" not in sh(*git, "ls-tree", "-r", "main")
    assert sh(*git, "status", "--porcelain", "--ignored") == ""


@pytest.mark.parametrize("machine", ELF_MACHINES)
def test_each_architecture_has_its_own_binaries_and_the_licences(download, machine):
    bundle = download / "action/vendor" / machine
    assert {library.read_bytes()[18] for library in bundle.rglob("*.so")} == {ELF_MACHINES[machine]}
    assert list(bundle.glob("requests-*.dist-info/**/LICENSE"))
    assert list(bundle.glob("psutil/*.abi3.so"))  # one build serves every Python


def test_a_release_needs_no_pip_nor_even_a_writable_disk(download, tmp_path, python_without_pip):
    runner = Runner(tmp_path, replace_tool(download), wheels="")
    inputs = {"python": python_without_pip}
    assert Path(runner.run(inputs).seen["click"]).is_relative_to(runner.cache)
    seen = runner.run(inputs, RUNNER_TOOL_CACHE="/proc/a", RUNNER_TEMP="/proc/b").seen
    assert Path(seen["click"]).is_relative_to(download)
    assert not list(download.rglob("*.pyc"))


def test_a_version_is_released_once(released):
    again = subprocess.run([released / "scripts/release"], capture_output=True, text=True)
    assert (again.returncode, again.stdout) == (1, "")
    assert f"{TAG} exists already" in again.stderr


def test_uncommitted_changes_stop_a_release(repository):
    (repository / "action/requirements.txt").write_text("")
    refused = subprocess.run([repository / "scripts/release"], capture_output=True, text=True)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "Commit your changes first" in refused.stderr
