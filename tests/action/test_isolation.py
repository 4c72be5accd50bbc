"""The job's programs, packages and pip settings are neither used nor changed."""

import subprocess
from pathlib import Path

import pytest

from tests.action.support import script, sh


def test_the_system_python_is_used_whatever_the_job_has_set(runner, tmp_path):
    usable = "python3 -I -c 'import pip, sys; assert sys.version_info >= (3, 9)'"
    if subprocess.call(usable, shell=True, env={"PATH": "/usr/local/bin:/usr/bin"}):
        pytest.skip("the system has no Python 3.9 or newer with pip")
    traps, sprung = tmp_path / "traps", tmp_path / "sprung"
    for name in ("python3", "python", "pip", "sh", "uname", "rustc", "tr"):
        script(traps / name, f'echo {name} >>"{sprung}"')
    for folder in (traps, runner.temp):
        for name in ("click", "ci_gpu", "action", "hashlib", "pip", "sitecustomize"):
            (folder / f"{name}.py").write_text(f"open({str(sprung)!r}, 'a').write({name!r})")
    job = {"PATH": str(traps), "PYTHONPATH": str(traps), "PYTHONHOME": str(traps), "VIRTUAL_ENV": str(traps)}

    seen = runner.run({"python": ""}, **job).seen

    assert not sprung.exists()
    assert seen["python"].startswith("/usr/")
    assert job.items() <= seen["environ"].items()


def test_the_interpreters_own_packages_are_not_used(runner):
    assert Path(runner.run().seen["click"]).is_relative_to(runner.cache)


def test_the_actions_folder_is_left_as_it_was(runner):
    before = sh("find", runner.action)
    assert runner.run().returncode == 0
    assert sh("find", runner.action) == before


@pytest.mark.parametrize("source", ["variables", "file"])
def test_pip_settings_for_the_jobs_packages_do_no_harm(runner, tmp_path, wheels, source):
    elsewhere, pins = tmp_path / "elsewhere", tmp_path / "pins.txt"
    pins.write_text("six==1.0.0\n")
    settings = {
        **dict.fromkeys(["user", "require-virtualenv", "dry-run", "no-index"], "true"),
        **dict.fromkeys(["prefix", "root", "target"], elsewhere),
        **dict.fromkeys(["constraint", "requirement"], pins),
        "no-binary": ":all:",
        "find-links": wheels,
    }
    del runner.environ["PIP_FIND_LINKS"]
    if source == "file":
        (tmp_path / "pip.conf").write_text("[install]\n" + "".join(f"{k} = {v}\n" for k, v in settings.items()))
        variables = {"PIP_CONFIG_FILE": tmp_path / "pip.conf"}
    else:
        variables = {"PIP_" + name.upper().replace("-", "_"): value for name, value in settings.items()}

    assert Path(runner.run(**variables).seen["click"]).is_relative_to(runner.cache)
    assert not elsewhere.exists()
