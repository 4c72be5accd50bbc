"""Decides where the tool and its dependencies are imported from.

The runner wipes the action's folder for every job. Both therefore run from the tool cache, where their bytecode lasts.
"""

import hashlib
import os
from collections.abc import Iterable
from importlib.machinery import EXTENSION_SUFFIXES

from action import StartupError, cache


def tool(root: str) -> str:
    """Gives the folder that holds `ci_gpu`."""
    package = os.path.join(root, "ci_gpu")
    name = f"tool-{_digest(package, cache.files(package))}"
    try:
        return cache.provide(name, lambda target: _copy(package, os.path.join(target, "ci_gpu")))
    except OSError:
        return root  # Only slower, and a runner with a full disk needs cleaning too.


def dependencies(root: str) -> str:
    """Gives the folder that holds the locked dependencies. They come from a release's bundle, or else from pip."""
    abi = EXTENSION_SUFFIXES[0].split(".")[1]  # Such as cpython-311-x86_64-linux-gnu.
    name = f"dependencies-{_digest(root, ['action/requirements.txt'])}-{abi}"
    bundled = bundle(root)
    is_release = os.path.isdir(bundled)
    try:
        return cache.provide(name, lambda target: _copy(bundled, target) if is_release else _install(target))
    except OSError as error:
        if is_release:
            return bundled
        raise StartupError(
            f"There is nowhere to install the dependencies: {error}. "
            "Make room in the runner's tool cache and let this user write to it, or use a release tag such as @v1."
        ) from error


def bundle(root: str) -> str:
    """Gives the folder in which a release keeps the dependencies for this machine."""
    return os.path.join(root, "action", "vendor", os.uname().machine)


def _digest(folder: str, names: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for name in names:
        with open(os.path.join(folder, name), "rb") as file:
            digest.update(os.fsencode(name) + b"\0" + file.read() + b"\0")
    return digest.hexdigest()[:16]


# These two import late, because a warm step needs neither.


def _copy(source: str, target: str) -> None:
    import shutil

    shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))


def _install(target: str) -> None:
    from action.install import install

    install(target)
