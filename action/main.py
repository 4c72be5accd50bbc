"""Runs the tool in this process: `main.py COMMAND LEVEL`, where LEVEL is what a failure to start counts as.

Python 3.6 must be able to parse this file, to say that it is too old.
"""

import contextlib
import os
import signal
import sys

ROOT = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
OLDEST_PYTHON = (3, 9)
WRONG_USAGE = 2


def give_up(level: str, message: str) -> int:
    """Reports a failure to start, and returns the step's exit status."""
    one_line = message.encode("unicode_escape").decode().replace("%", "%25")
    print(f"::{level} title=gpu-hygiene could not start::{one_line}")
    with contextlib.suppress(KeyError, OSError), open(os.environ["GITHUB_OUTPUT"], "a") as outputs:
        outputs.write("status=failed\n")
    return 1 if level == "error" else 0


def main(command: str, level: str) -> int:
    """Puts the tool and its dependencies on the import path, and runs it. This returns only if it cannot start."""
    if sys.version_info < OLDEST_PYTHON:
        return give_up(
            level,
            f"{sys.executable} is Python {sys.version.split()[0]}. "
            'Set the input "python" to the path of Python 3.9 or newer.',
        )

    sys.path.append(ROOT)
    from action import StartupError, inputs, layout

    if inputs.names_no_host(os.environ):
        give_up("error", 'The input "hosts" or "hosts-file" is empty. Name a host, or leave both out for this runner.')
        return WRONG_USAGE
    inputs.export_options(os.environ, command)
    secrets = {name: os.environ.pop(name) for name in inputs.SECRETS if name in os.environ}  # Not for pip.
    # As an exception, cancellation also ends pip and removes what it wrote.
    on_sigterm = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        folders = [layout.tool(ROOT), layout.dependencies(ROOT)]
    except StartupError as error:
        return give_up(level, str(error))
    except KeyboardInterrupt:
        return 130
    signal.signal(signal.SIGTERM, on_sigterm)
    os.environ.update(secrets)

    sys.path[-1:] = folders
    sys.dont_write_bytecode = ROOT in folders or layout.bundle(ROOT) in folders
    sys.argv = ["gpu-hygiene", command]
    try:
        from ci_gpu import cli

        cli.main()
    except ImportError as error:
        remedy = 'Check that the tool cache is not mounted noexec, or set the input "python" to another CPython.'
        return give_up(level, f"{sys.executable} cannot load a module: {error}. {remedy}")
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
