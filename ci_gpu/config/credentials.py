"""The two secrets. They leave the environment before any child starts, and never go on a command line."""

from __future__ import annotations

import os
import re
from collections.abc import MutableMapping

from ci_gpu.util.files import read_bytes

TOKEN, WEBHOOK = "GPU_HYGIENE_GITHUB_TOKEN", "GPU_HYGIENE_WEBHOOK_URL"
LONGEST = 8192


class SecretError(Exception):
    """Its message never holds the secret, nor a path, which may be the secret given in the wrong place."""


def hide() -> None:
    """Blots them out of /proc/self/environ, where unsetting leaves them. Our forks inherit that, and one that is
    stuck in the driver outlives the job. `os.environ` keeps its own copy."""
    if not (os.environ.get(TOKEN) or os.environ.get(WEBHOOK)):
        return
    import ctypes

    start, end = map(int, read_bytes("/proc/self/stat").rpartition(b") ")[2].split()[47:49])
    names = f"(?:^|\0)(?:{TOKEN}|{WEBHOOK}|INPUT_GITHUB_TOKEN)=([^\0]*)".encode()
    for match in re.finditer(names, ctypes.string_at(start, end - start)):
        ctypes.memset(start + match.start(1), ord("*"), len(match[1]))


class Credentials:
    """It finds the GitHub token and the webhook's URL, each in its file or its variable."""

    def __init__(self, environ: MutableMapping[str, str]) -> None:
        self._given = {name: environ.pop(name, "").strip() for name in (TOKEN, WEBHOOK)}

    def has(self, variable: str, path: str) -> bool:
        return bool(path or self._given[variable])

    def get(self, variable: str, option: str, path: str) -> str:
        """Reads the secret from its file if one is named, and otherwise from its variable."""
        secret, source = self._given[variable], option if path else variable
        if path:
            try:
                with open(path, encoding="utf-8-sig", errors="replace") as file:
                    secret = file.read(LONGEST + 1)
            except OSError as error:
                raise SecretError(f"{option} cannot be read: {error.strerror}") from None
        if len(secret) > LONGEST:
            raise SecretError(f"{source} holds more than {LONGEST} characters, so it is not the secret alone")
        if not (secret := secret.strip()):
            raise SecretError(f"{option} is empty" if path else f"neither {variable} nor {option} is set")
        if not re.fullmatch("[!-~]+", secret):
            raise SecretError(f"{source} must hold the secret alone, as one word of plain text")
        return secret
