"""Start every CI job on clean, healthy GPUs.

    import ci_gpu

    report = ci_gpu.run(term_grace=1)
    if not report.ok:
        raise SystemExit(report.headline)

Each function takes the command line's options as keywords, and gives the report. An unknown keyword raises TypeError,
and a bad value ValueError, before anything is touched. They print nothing, and work from any thread.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ci_gpu.model.report import Report

__all__ = ["Report", "clean", "preflight", "run", "status"]
__version__ = "1.1.0"


def run(**options: object) -> Report:
    """Ends what finished jobs left, waits for its memory, and judges whether the GPUs are fit."""
    return _check("run", options)


def status(**options: object) -> Report:
    """Shows the GPUs and who holds them. It changes nothing."""
    return _check("status", options)


def clean(**options: object) -> Report:
    """Ends what finished jobs left, and waits for its memory."""
    return _check("clean", options)


def preflight(**options: object) -> Report:
    """Judges whether the GPUs are fit. It changes nothing and waits for nothing."""
    return _check("preflight", options)


def _check(command: str, options: dict[str, object]) -> Report:
    from ci_gpu.commands.from_python import check  # imported late, so that importing the package stays cheap

    return check(command, options)


def __getattr__(name: str) -> object:
    if name != "Report":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ci_gpu.model.report import Report

    return Report
