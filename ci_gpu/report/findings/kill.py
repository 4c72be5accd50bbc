"""Words what was ended, and what could not be."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.holders import ContainerHolder, Holder
from ci_gpu.model.findings import Code, Finding, Level, Reason
from ci_gpu.ownership.evidence import Judgement, Kind, TreeKey
from ci_gpu.pipeline.run_state import ContainerEnding, Ending, RunState
from ci_gpu.report import text
from ci_gpu.report.findings.naming import Names
from ci_gpu.util.tuples import NamedTuple


class Obstacle(NamedTuple):
    """Why no signal of ours frees what a process holds, and what will."""

    code: Code
    cause: str
    remedy: str


def obstacle(holder: Holder, ending: Ending | None, host: str) -> Obstacle | None:
    process, is_leftover = holder.process, holder.judgement.kind is Kind.LEFTOVER
    killed = ending is not None and ending.signal == "SIGKILL"
    if process.stuck or (killed and process.state == "D"):
        where = f", waiting in {process.wait_channel}," if process.wait_channel else ""
        cause = (
            f"is stuck in the kernel (state D){where} and {'survived SIGKILL' if killed else 'no signal can end it'}"
        )
        return Obstacle(Code.SURVIVOR_STUCK, cause, f"Reset the GPU or reboot {host}.")
    if process.state == "Z":
        cause = f"is a zombie that its parent, pid {process.ppid}, has not reaped"
        remedy = "End or fix that parent; give a container an init, with `docker run --init`."
        return Obstacle(Code.SURVIVOR_ZOMBIE, cause, remedy)
    if holder.out_of_reach and is_leftover:
        return Obstacle(Code.SURVIVOR_IN_POD, "is in a pod, where gpu-hygiene ends nothing", "Delete the pod.")
    if (ending and ending.refused) or (is_leftover and process.denied and not holder.use.seen):
        cause = f"belongs to {process.user}, and this user has no permission to signal it"
        remedy = f"Set --sudo, or end it as root with `sudo kill {process.pid}`."
        return Obstacle(Code.SURVIVOR_NO_PERMISSION, cause, remedy)
    if killed:
        remedy = f"Raise --kill-wait. If it stays, reboot {host}."
        return Obstacle(Code.SURVIVOR_SLOW, "has not exited yet, even after SIGKILL", remedy)
    return None


def survivors(state: RunState, assessment: Assessment, names: Names, host: str) -> Iterator[Finding]:
    """Words the holders that are stuck, and targets that outlived our signals."""
    for holder in {holder.process.key: holder for holder in (*assessment.holders, *assessment.targets)}.values():
        ending = state.endings.get(holder.process.key)
        if found := obstacle(holder, ending, host):
            known = ending.holder if ending else holder  # an exiting process no longer shows who it was
            reason = Reason.STRANDED if holder.process.state == "D" else Reason.BUSY
            message = f"{names.long(known)}, {found.cause}."
            yield Finding(found.code, f"survivor {holder.process.pid}", Level.WARNING, message, found.remedy, reason)


def ended(state: RunState, names: Names) -> Iterator[Finding]:
    gone = [ending for ending in state.endings.values() if ending.gone and not ending.refused]
    containers = [ending for ending in state.container_endings.values() if ending.stopped or ending.removed]
    trees = _trees(ending.holder for ending in gone)
    for ending in containers:
        container = ending.holder.container
        what = _with_relatives(ending.holder, trees.pop(container.id, ()), names)
        verb = "Removed" if not ending.stopped else "Stopped and removed" if ending.removed else "Stopped"
        finding = _ended(f"container {container.id[:12]}", verb, what, ending.holder.judgement, names, ending.stopped)
        yield finding._replace(message=finding.message + _lost_with_it(ending))
    for first, *rest in trees.values():
        yield _ended(str(first.process.pid), "Ended", _with_relatives(first, rest, names), first.judgement, names, True)


def _ended(name: str, verb: str, what: str, judgement: Judgement, names: Names, was_running: bool) -> Finding:
    if judgement.own and was_running:
        message = f"This job leaked {what}. It was {verb.lower()}."
        return Finding(Code.LEAKED, f"ended {name}", Level.WARNING, message, "Stop it in the step that starts it.")
    return Finding(Code.ENDED, f"ended {name}", Level.NOTICE, f"{verb} {what}. {names.job(judgement)[1]}".strip())


def _lost_with_it(ending: ContainerEnding) -> str:
    container = ending.holder.container
    if not (ending.stopped and container.removes_itself):
        return ""
    volumes = container.anonymous_volumes
    with_volumes = f", with {text.count(volumes, 'anonymous volume')}" if volumes else ""
    return f" It was started with --rm, so its engine removed it{with_volumes}."


def pending(state: RunState, assessment: Assessment, names: Names, tried: bool) -> Iterator[Finding]:
    """Words the targets that we have not touched: in a dry run all, and otherwise those that came too late."""
    trees = _trees(holder for holder in assessment.targets if holder.process.key not in state.endings)
    found = []
    for holder in assessment.container_targets:
        container = holder.container
        if container.id not in state.container_endings:
            what = _with_relatives(holder, trees.pop(container.id, ()), names)
            found.append((f"container {container.id[:12]}", "remove" if container.stopped else "end", what))
    found += [(str(first.process.pid), "end", _with_relatives(first, rest, names)) for first, *rest in trees.values()]
    for name, verb, what in found:
        if tried:
            yield Finding(
                Code.KEEPS_COMING_BACK,
                f"target {name}",
                Level.WARNING,
                f"{what}, keeps coming back.",
                "Stop whatever restarts it.",
                Reason.BUSY,
            )
        else:
            yield Finding(Code.WOULD_END, f"target {name}", Level.NOTICE, f"Would {verb} {what}.")


def _trees(holders: Iterable[Holder]) -> dict[TreeKey, list[Holder]]:
    """Gives each tree's members, the one with the most memory first."""
    trees: dict[TreeKey, list[Holder]] = {}
    tree_of: dict[int, TreeKey] = {}
    for holder in holders:
        tree_of[holder.process.pid] = tree_of.get(holder.process.ppid) or holder.judgement.tree
        trees.setdefault(tree_of[holder.process.pid], []).append(holder)
    for tree in trees.values():
        tree.sort(key=lambda each: (-sum(size or 0 for size in each.use.sizes.values()), not each.holds))
    return trees


def _with_relatives(first: Holder | ContainerHolder, rest: Sequence[Holder], names: Names) -> str:
    is_our_leak = first.judgement.own and first.judgement.kind is Kind.LEFTOVER  # the sentence around it says whose
    return (names.short(first) if is_our_leak else names.long(first)) + (
        f", with {text.count(len(rest), 'related process')}" if rest else ""
    )
