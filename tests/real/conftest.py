"""GitHub's runner, Docker and Slurm are real in these tests. Only GitHub's servers and the GPUs are simulated."""

import contextlib
import shutil
import sys
from pathlib import Path

import pytest

from action.layout import bundle
from tests.action.support import ROOT, copy_project, sh
from tests.sim.actions_service import ActionsService
from tests.sim.real_runner import RealRunner, installation

pytest.register_assert_rewrite("tests.real.support")


@pytest.fixture(scope="session")
def action_archive(tmp_path_factory):
    """The working tree as GitHub serves a release: with its dependencies, in a .tar.gz."""
    folder = tmp_path_factory.mktemp("action")
    project = copy_project(folder / "gpu-hygiene")
    sh(sys.executable, "-m", "action.install", bundle(project), cwd=ROOT)
    return Path(shutil.make_archive(str(project), "gztar", folder, project.name)).read_bytes()


@pytest.fixture
def node(new_node):
    return new_node(share=filter(None, [installation()]))


@pytest.fixture
def new_runner(node, request):
    """Makes runners that have yet to be started."""
    if not installation():
        pytest.skip("needs actions-runner, from conda-forge")
    with contextlib.closing(ActionsService(node, request.getfixturevalue("action_archive"))) as service:
        yield lambda name: RealRunner(node, service, name)


@pytest.fixture
def runner(new_runner):
    return new_runner("runner-a").start()


@pytest.fixture
def neighbour(new_runner):
    return new_runner("runner-b").start()
