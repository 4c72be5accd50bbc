"""Gathers from a run's state what its verdict rests on."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ci_gpu.config.settings import Settings
from ci_gpu.gate import after_job, lasting, selection
from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.verdict import Verdict, decide
from ci_gpu.model.findings import Reason, worst
from ci_gpu.pipeline.run_state import RunState
from ci_gpu.vendors import vendor_of

Export = Callable[[Mapping[str, str]], str]  # gives the job these variables, and says what went wrong, if anything


def verdict_on(
    state: RunState, settings: Settings, environ: Mapping[str, str], export: Export | None = None
) -> Verdict:
    """Without its new mask a job would run on the unfit GPUs, so the run passes only if `export` succeeds."""
    assessment = state.final if state.finished else None
    lacks_claim = bool(settings.claim) and not (state.claims and state.claims.held)
    fit = [status.gpu for status in assessment.fit] if assessment and not lacks_claim else []
    assessment = assessment and _without_neighbours(assessment, state, settings)
    passed = _passed(state, assessment, settings) and not lacks_claim
    degraded = passed and assessment is not None and len(fit) < len(assessment.statuses)
    masks = selection.narrowed(assessment.selection, fit, environ) if assessment else {}
    exports = (
        (degraded if settings.claim is None else passed and bool(settings.claim))
        and state.command.gates
        and not (state.command.only_burns or settings.dry_run)
    )
    exports = exports and not settings.why_mask_is_kept
    export_failure = export(masks) if export and exports else ""
    lasting_faults = lasting.faults(assessment, settings) if assessment else {}
    is_tolerated = settings.warn_only or (settings.fails_only_on_lasting_fault and not lasting_faults)
    by_uuid = all(vendor_of(gpu).masks_by_uuid for gpu in fit)
    return decide(
        passed=passed and not export_failure,
        degraded=degraded,
        ended_something=bool(state.killed or state.containers_ended),
        cancelled=state.cancelled,
        may_fail=state.command.gates and not is_tolerated,
        unfit_exit=settings.unfit_exit,
    )._replace(
        reason=_reason(state, assessment, settings),
        lasting_faults=lasting_faults,
        clean_gpus=tuple(gpu.id for gpu in fit),
        visible_devices=",".join(gpu.uuid for gpu in fit) if by_uuid else next(filter(None, masks.values()), ""),
        exported=masks if exports and not export_failure else {},
        export_failure=export_failure,
    )


def _without_neighbours(assessment: Assessment, state: RunState, settings: Settings) -> Assessment:
    """After a job, leaves out the GPUs and ports that other work is using."""
    gpus = after_job.neighbours_gpus(assessment, state.command, settings)
    return assessment._replace(
        statuses=tuple(status for status in assessment.statuses if status.gpu.id not in gpus),
        needed=assessment.needed - len(gpus),
        taken_ports=assessment.taken_ports - after_job.neighbours_ports(assessment, state.command, settings),
    )


def _passed(state: RunState, assessment: Assessment | None, settings: Settings) -> bool:
    results = state.burned.results if state.burned else ()
    if state.cancelled or not state.finished:  # a signal may come just after the last stage
        return False
    if state.unmet or any(result.failures for result in results if not result.gpu):
        return False
    if not assessment:  # it was the self-test on the CPU
        return bool(results)
    return (assessment.enough or _is_skipped(assessment, settings)) and not assessment.taken_ports


def _is_skipped(assessment: Assessment, settings: Settings) -> bool:
    return settings.if_no_gpu == "skip" and not (assessment.inventory.gpus or assessment.inventory.fault)


def _reason(state: RunState, assessment: Assessment | None, settings: Settings) -> Reason:
    """Gives the worst reason among the GPUs, the ports and the burn."""
    reasons = [fault.reason for result in (state.burned.results if state.burned else ()) for fault in result.failures]
    if assessment:
        reasons += [status.reason for status in assessment.statuses] + [Reason.BUSY] * bool(assessment.taken_ports)
        inventory = assessment.inventory
        if not assessment.statuses and inventory.fault:
            reasons.append(inventory.fault.reason)
        elif not (inventory.gpus or _is_skipped(assessment, settings)):
            reasons.append(Reason.HARDWARE)
    return worst(reasons)
