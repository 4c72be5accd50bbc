"""Turns the action's inputs into the variables that the tool reads its options from."""

import os
from collections.abc import Mapping, MutableMapping

# The runner applies a default only to an input that is left out, so this one tells that from an input that is empty.
LEFT_OUT = "(none)"
HOST_INPUTS = ("INPUT_HOSTS", "INPUT_HOSTS_FILE")
SECRETS = ("GPU_HYGIENE_GITHUB_TOKEN", "GPU_HYGIENE_WEBHOOK_URL")
_NOT_OPTIONS = ("COMMAND", "PYTHON")
_REPORT_SUFFIXES = {"GPU_HYGIENE_JUNIT": "xml", "GPU_HYGIENE_JSON": "json"}


def names_no_host(environ: Mapping[str, str]) -> bool:
    """Says whether the step asks for other hosts and names none, as when an earlier step computed an empty list."""
    given = [environ[name] for name in HOST_INPUTS if environ.get(name, LEFT_OUT).strip() != LEFT_OUT]
    variables = [environ.get(name.replace("INPUT_", "GPU_HYGIENE_"), "") for name in HOST_INPUTS]
    return bool(given) and not "".join(given + variables).strip()


def export_options(environ: MutableMapping[str, str], command: str) -> None:
    """Moves each input to its option's variable. An empty input leaves in force what the job or the runner set."""
    for variable in [name for name in environ if name.startswith("INPUT_")]:
        name, value = variable.removeprefix("INPUT_"), environ.pop(variable)
        if variable in HOST_INPUTS and value.strip() == LEFT_OUT:
            continue
        if name == "PROTECT":  # A job adds to what its runner's operator protects.
            value = f"{environ.get('GPU_HYGIENE_PROTECT', '')}\n{value}".lstrip("\n")
        if value.strip() and name not in _NOT_OPTIONS:
            environ[f"GPU_HYGIENE_{name}"] = value

    # Random, since a job may use the action more than once.
    stem = os.path.join(environ["RUNNER_TEMP"], f"gpu-hygiene-{command}-{os.urandom(4).hex()}")
    for variable, suffix in _REPORT_SUFFIXES.items():
        if not environ.get(variable, "").strip():
            environ[variable] = f"{stem}.{suffix}"
