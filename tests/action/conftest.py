import socket
import sys

import pytest

from action.install import OLDEST
from tests.action.support import ROOT, Runner, commit_project, copy_project, replace_tool, sh


@pytest.fixture(scope="session")
def wheels(tmp_path_factory):
    """The locked wheels for both released architectures. They are the oldest Python's, so to pip any other is new."""
    folder = tmp_path_factory.mktemp("wheels")
    download = (sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", "--dest", folder)
    for machine in ("x86_64", "aarch64"):
        sh(*download, f"--platform=manylinux2014_{machine}", OLDEST, "--requirement", ROOT / "action/requirements.txt")
    return folder


@pytest.fixture
def runner(tmp_path, wheels):
    """A runner with an empty tool cache, and the action with a stand-in for the tool."""
    return Runner(tmp_path, replace_tool(copy_project(tmp_path / "the action")), wheels)


@pytest.fixture
def repository(tmp_path):
    return commit_project(tmp_path / "repository")


@pytest.fixture
def python_without_pip(tmp_path):
    sh(sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare")
    return tmp_path / "bare/bin/python"


@pytest.fixture
def silent_index():
    """A package index that lets pip connect and never answers, and the variables that send pip there."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/simple"
        yield server, {"PIP_INDEX_URL": url, "PIP_NO_INDEX": "0", "PIP_FIND_LINKS": "", "no_proxy": "*"}
