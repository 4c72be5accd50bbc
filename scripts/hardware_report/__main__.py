"""The command: it runs the parts in turn, and rewrites the file after each."""

from __future__ import annotations

import json
import os
import platform
import signal
import tempfile
import time
import traceback
from pathlib import Path
from typing import Any

import click

from ci_gpu import __version__
from ci_gpu.util.files import replace_file
from scripts.hardware_report import FORMAT_VERSION
from scripts.hardware_report.parts import PARTS
from scripts.hardware_report.trial import CHECKOUT, FAILED, NOT_RUN, SECONDS, TIMED_OUT, PartEndedError, Trial


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "-o", "--output", default="hardware-report.json", type=click.Path(dir_okay=False), help="The file to write."
)
@click.option("--only", multiple=True, type=click.Choice([*PARTS], case_sensitive=False), help="Run only these parts.")
@click.option("--seconds", default=SECONDS, type=click.IntRange(1), show_default=True, help="The time for all parts.")
@click.option("--python", default="", metavar="PATH", help="The Python whose PyTorch burns. By default, this one.")
def main(output: str, only: tuple[str, ...], seconds: int, python: str) -> None:
    """Tries gpu-hygiene on the idle GPUs within this shell's mask, and writes one file that names no host or person.

    It ends only processes that it started, and changes no setting. It exits 1 if a part failed or timed out.
    """
    output, python = os.path.abspath(output), os.path.abspath(python) if "/" in python else python
    os.chdir(CHECKOUT)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    parts: dict[str, dict[str, Any]] = {name: {"outcome": NOT_RUN, "reason": "--only left it out"} for name in PARTS}
    wanted = [name for name in PARTS if name in only or not only]
    for name in wanted:
        parts[name]["reason"] = "the report was stopped before this part ended"
    with tempfile.TemporaryDirectory(prefix="hardware-report-") as folder:
        trial = Trial(Path(folder), seconds, python)
        _write(output, trial, parts)
        for name in wanted:
            parts[name] = part = _run(name, trial)
            _write(output, trial, parts)
            click.echo(f"{name}: {part['outcome']} ({part['seconds']:.1f} s) {part['reason']}".strip())
    click.echo(f"Wrote {output}. Please read it, and attach it to an issue.")
    raise SystemExit(any(part["outcome"] in (FAILED, TIMED_OUT) for part in parts.values()))


def _run(name: str, trial: Trial) -> dict[str, Any]:
    function, limit = PARTS[name]
    started = time.monotonic()
    try:
        trial.begin(limit)
        outcome, reason = function(trial)
    except PartEndedError as ended:
        outcome, reason = ended.args
    except Exception as error:  # Real hardware will surprise us, and the other parts are still worth having.
        outcome, reason = FAILED, f"the script itself failed: {error!r}"
        trial.details["traceback"] = traceback.format_exc()
    return {"outcome": outcome, "reason": reason, "seconds": round(time.monotonic() - started, 3), **trial.details}


def _write(output: str, trial: Trial, parts: dict[str, dict[str, Any]]) -> None:
    report = {
        "format_version": FORMAT_VERSION,
        "tool_version": __version__,
        "date": time.strftime("%Y-%m-%d", time.gmtime()),
        "system": {
            "kernel": platform.release(),
            "machine": platform.machine(),
            "python": platform.python_version(),
            "is_root": not os.geteuid(),
        },
        "masks": trial.masks,
        "parts": parts,
        "raw": trial.raw,
    }
    try:
        replace_file(output, json.dumps(trial.scrubber.scrub(report), indent=1).encode() + b"\n")
    except OSError as error:
        raise click.ClickException(f"cannot write {output}: {error.strerror}") from None


if __name__ == "__main__":
    main(prog_name="hardware-report")
