"""Installs the locked dependencies into a folder: `python -m action.install FOLDER [PIP OPTION...]`."""

import os
import shlex
import subprocess
import sys

from action import StartupError

DEADLINE_SECONDS = 120
OLDEST = "--python-version=3.9"

_LOCK = os.path.join(os.path.dirname(os.path.abspath(__file__)), "requirements.txt")

# pip's configuration says where packages come from. These override the part of it that says what is installed,
# and where, which is meant for the job's own packages. pip ignores an empty variable, hence the null device.
_OPTIONS = ("--require-hashes", "--only-binary=:all:", "--no-deps", "--no-user", "--prefix=", "--root=/")
_VARIABLES = {
    "PATH": "/usr/local/bin:/usr/bin:/bin",
    "PIP_CONSTRAINT": os.devnull,
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_DRY_RUN": "0",
    "PIP_NO_CACHE_DIR": "1",
    "PIP_NO_INPUT": "1",
    "PIP_PYTHON": "",
    "PIP_QUIET": "0",
    "PIP_REQUIREMENT": os.devnull,
    "PIP_REQUIRE_VENV": "0",
    "PIP_REQUIRE_VIRTUALENV": "0",
}

_NO_WHEEL = "No matching distribution"
# pip's own words are never shown: it masks a password, but not a token in an index's path or query.
_CAUSES = {
    "No module named pip": "this Python has no pip. Install it (python3-pip on most systems)",
    "DO NOT MATCH THE HASHES": "a download differs from the locked file. Have the package mirror checked",
    "No space left on device": "the disk is full. Make room in the runner's tool cache",
    "CERTIFICATE_VERIFY_FAILED": "the package index's certificate is not trusted. Set PIP_CERT on the runner",
    "connection broken by": "the package index cannot be reached. Check the runner's network, proxy and PIP_INDEX_URL",
    _NO_WHEEL: "the package index refused pip, or lacks a locked wheel. Check pip's configuration",
}


def install(target: str, *pip_options: str) -> None:
    """Installs the locked wheels into `target` with pip, or raises StartupError with the cause and the remedy."""
    command = [sys.executable, "-I", "-m", "pip", "install", *_OPTIONS, *pip_options, "--requirement", _LOCK]
    try:
        pip = subprocess.run(
            # Python compiles the few modules that the tool imports; pip would compile them all.
            [*command, "--no-compile", "--target", target],
            env={**os.environ, **_VARIABLES},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=DEADLINE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        cause = f"pip did not finish in {DEADLINE_SECONDS} s. Check the runner's network, proxy and PIP_INDEX_URL"
    else:
        if pip.returncode == 0:
            return
        # A Python newer than the lock has no wheels of its own. The oldest's serve, because their compiled parts are
        # optional or, like psutil's, built for the stable ABI.
        if _NO_WHEEL in pip.stdout and not pip_options:
            install(target, OLDEST)
            return
        known = (cause for sign, cause in _CAUSES.items() if sign in pip.stdout)
        cause = next(known, f"pip exited with status {pip.returncode}. Check its configuration")
    raise StartupError(
        f"The dependencies could not be installed: {cause}, or use a release tag such as @v1, which needs no pip. "
        f"For pip's own words, which may show secrets, run: {shlex.join([*command, '--target'])} $(mktemp -d)"
    )


if __name__ == "__main__":
    try:
        install(*sys.argv[1:])
    except StartupError as error:
        sys.exit(str(error))
