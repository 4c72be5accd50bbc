"""Runs a command's stages in order."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping

from ci_gpu.cancelling import Cancelled, cancellable
from ci_gpu.errors import UsageError
from ci_gpu.judge.view import View
from ci_gpu.outcome import BURN, KILL, PREFLIGHT, STAGES, VERIFY, Outcome
from ci_gpu.settings import Settings
from ci_gpu.stages import shared_memory
from ci_gpu.stages.kill import kill
from ci_gpu.stages.node import Node, Waiting
from ci_gpu.stages.remedy import remedy
from ci_gpu.stages.session import Session
from ci_gpu.stages.verify import verify

# Forensics is the first look. Every look is gated, so preflight has only to act on the last.
STEPS: Mapping[str, Callable[[Session, View], View]] = {
    KILL: kill,
    VERIFY: verify,
    PREFLIGHT: remedy,
}


def run(command: str, settings: Settings, environ: Mapping[str, str], node: Node, waiting: Waiting) -> Outcome:
    """Raises only UsageError: whatever else happens is part of the outcome, and gets reported."""
    outcome = Outcome(command, bool(settings.burn), node.problems)
    try:
        with cancellable():
            session, began = Session(node, settings, environ, waiting, outcome), time.monotonic()
            view = None if command == BURN and settings.cpu else session.look()
            for stage in outcome.stages:
                if stage == BURN:
                    from ci_gpu.stages.burn import burn

                    burn(session, view)
                elif view:
                    view = STEPS[stage](session, view) if stage in STEPS else view
                    if stage == STAGES[command][-1] and node.is_real:
                        shared_memory.tidy(session, view, may_delete=KILL in outcome.stages)
                outcome.seconds[stage] = time.monotonic() - began - sum(outcome.seconds.values())
    except Cancelled:
        outcome.cancelled = True
    except UsageError:
        raise
    except Exception as error:
        import traceback

        where = traceback.extract_tb(error.__traceback__)[-1]
        outcome.crash = f"{error!r} in {where.name}, line {where.lineno}"
    return outcome
