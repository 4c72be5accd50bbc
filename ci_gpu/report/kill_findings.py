"""Words what was ended, and what could not be."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ci_gpu.judge.gate import BUSY, STRANDED
from ci_gpu.judge.holders import Holder
from ci_gpu.judge.ownership import LEFTOVER
from ci_gpu.judge.view import View
from ci_gpu.outcome import Ending, Outcome
from ci_gpu.report import text
from ci_gpu.report.naming import Names
from ci_gpu.report.value import NOTICE, WARNING, Finding


def obstacle(holder: Holder, ending: Ending | None, host: str) -> tuple[str, str] | None:
    """Why no signal of ours frees what it holds, and what will."""
    process = holder.process
    killed = ending is not None and ending.signal == "SIGKILL"
    if process.stuck or (killed and process.state == "D"):
        survived = "survived SIGKILL" if killed else "no signal can end it"
        return f"is stuck in the kernel (state D) and {survived}", f"Reset the GPU or reboot {host}."
    if process.state == "Z":
        return (
            f"is a zombie that its parent, pid {process.ppid}, has not reaped",
            "End or fix that parent; give a container an init, with `docker run --init`.",
        )
    if holder.out_of_reach and holder.verdict.kind == LEFTOVER:
        return "is in a pod, and we end nothing in pods", "Delete the pod."
    if process.box:  # what its engine said is a finding of its own
        return None
    if (ending and ending.refused) or (holder.verdict.kind == LEFTOVER and process.denied and not holder.use.seen):
        return (
            f"belongs to {process.user}, and we have no permission to signal it",
            f"Set --sudo, or end it as root with `sudo kill {process.pid}`.",
        )
    if killed:
        return "has not exited yet, even after SIGKILL", f"Raise --kill-wait. If it stays, reboot {host}."
    return None


def survivors(outcome: Outcome, view: View, names: Names, host: str) -> Iterator[Finding]:
    """Holders that are stuck, and targets that outlived our signals."""
    for holder in {holder.process.key: holder for holder in (*view.holders, *view.targets)}.values():
        ending = outcome.endings.get(holder.process.key)
        if found := obstacle(holder, ending, host):
            known = ending.holder if ending else holder  # an exiting process no longer shows who it was
            reason = STRANDED if holder.process.state == "D" else BUSY
            message = f"{names.long(known)}, {found[0]}."
            yield Finding(f"survivor {holder.process.pid}", WARNING, message, found[1], reason)


def ended(endings: Iterable[Ending], names: Names) -> Iterator[Finding]:
    for tree in _trees(ending.holder for ending in endings if ending.gone and not ending.refused):
        if tree[0].verdict.own:
            message = f"This job leaked {_tree(tree, names)}. It was ended."
            remedy = "Stop it in the step that starts it."
            yield Finding(f"ended {tree[0].process.pid}", WARNING, message, remedy)
        else:
            verb = "Stopped" if tree[0].process.box else "Ended"
            link = names.job(tree[0])[1]
            yield Finding(f"ended {tree[0].process.pid}", NOTICE, f"{verb} {_tree(tree, names)}. {link}".strip())


def pending(targets: Iterable[Holder], names: Names, tried: bool) -> Iterator[Finding]:
    for tree in _trees(targets):
        name = f"target {tree[0].process.pid}"
        if tried:
            message = f"{_tree(tree, names)}, keeps coming back."
            yield Finding(name, WARNING, message, "Stop whatever restarts it.", BUSY)
        else:
            yield Finding(name, NOTICE, f"Would end {_tree(tree, names)}.")


def _trees(holders: Iterable[Holder]) -> list[list[Holder]]:
    """Each tree's members, its container or else the one with the most memory first."""
    trees: dict[int, list[Holder]] = {}
    tree_of: dict[int, int] = {}
    for holder in holders:
        process = holder.process
        tree_of[process.pid] = tree_of.get(process.ppid) or holder.verdict.root or process.pid
        trees.setdefault(tree_of[process.pid], []).append(holder)
    return [
        sorted(
            tree,
            key=lambda each: (
                not each.process.box,
                -sum(size or 0 for size in each.use.sizes.values()),
                not each.holds,
            ),
        )
        for tree in trees.values()
    ]


def _tree(tree: list[Holder], names: Names) -> str:
    rest = f", with {text.count(len(tree) - 1, 'related process')}" if len(tree) > 1 else ""
    return names.long(tree[0]) + rest
