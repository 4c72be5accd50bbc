"""The package installs and works away from its checkout."""

import email
import re
import sys
import zipfile

import pytest
from packaging.requirements import Requirement

from ci_gpu import __version__
from tests.action.support import ROOT, copy_project, sh


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, which shows that to be complete too."""
    project = copy_project(tmp_path_factory.mktemp("build") / "project")
    sh(sys.executable, "-m", "build", project)
    (built,) = project.glob("dist/*.whl")
    return built


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_command_works(source, wheel, repository, python_without_pip, tmp_path):
    requirement = wheel if source == "wheel" else f"git+{repository.as_uri()}"
    sh(sys.executable, "-m", "pip", "--python", python_without_pip, "install", requirement)
    command = python_without_pip.with_name("gpu-hygiene")
    assert __version__ in sh(command, "--version", cwd=tmp_path, env={})
    assert "--max-used-mib" in sh(command, "run", "--help", cwd=tmp_path, env={})


def test_the_wheel_holds_the_whole_package_and_nothing_else(wheel):
    shipped = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    files = (path for path in (ROOT / "ci_gpu").rglob("*") if path.is_file() and path.suffix != ".pyc")
    assert shipped == {str(path.relative_to(ROOT)) for path in files}


def test_the_lock_meets_the_packages_requirements_and_names_no_host(wheel):
    lock = (ROOT / "action/requirements.txt").read_text()
    locked = dict(re.findall(r"^([\w-]+)==(\S+)", lock, re.MULTILINE))
    metadata = zipfile.ZipFile(wheel).read(f"gpu_hygiene-{__version__}.dist-info/METADATA")
    for needed in map(Requirement, email.message_from_bytes(metadata).get_all("Requires-Dist")):
        if not needed.marker:
            version = locked.get(needed.name.lower())
            assert version is not None, f"{needed} is not locked: run scripts/lock"
            assert version in needed.specifier, f"{needed} is locked at {version}: run scripts/lock"
    assert "://" not in lock
