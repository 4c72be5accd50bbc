"""Groups the ranks that are at the same place, so that the one that differs stands out."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import groupby, zip_longest

from ci_gpu.dump.records import Frame, Record
from ci_gpu.report import text
from ci_gpu.util.tuples import NamedTuple

MOST_IN_A_SENTENCE = 3  # groups


class Group(NamedTuple):
    """Ranks whose main threads are at the same place."""

    members: Sequence[Record]
    frames: tuple[Frame, ...]
    wait: str  # what the kernel says, of those that have no Python stack

    @property
    def name(self) -> str:
        """Gives "ranks 0-2, 5", or PIDs where the ranks are not known."""
        numbers = sorted(each.rank.number if each.rank else each.process.pid for each in self.members)
        runs = ([n for _, n in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
        spans = [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs]
        return f"{'rank' if self.members[0].rank else 'pid'}{'s' * (len(numbers) > 1)} {text.some(spans, 8)}"


def worlds(records: Sequence[Record]) -> list[list[Group]]:
    """Gives each distributed program's groups, the smallest group first. The largest program comes first."""
    found: dict[Hashable, dict[int, Record]] = {}
    # A rank's wrapper script and its data loaders have its variables too.
    for each in sorted(records, key=lambda r: (not r.holds_memory, not r.python, r.process.started, r.process.pid)):
        if each.threads and each.rank:
            found.setdefault((each.job, each.rank.world), {}).setdefault(each.rank.number, each)
        elif each.threads and each.holds_memory:  # Those that a program has spawned itself have no variables.
            found.setdefault((each.job, each.process.ppid, each.process.session), {})[each.process.pid] = each
    programs = sorted((list(members.values()) for members in found.values()), key=len, reverse=True)
    return [_groups(members) for members in programs if members[1:] or members[0].rank]


def _groups(members: Sequence[Record]) -> list[Group]:
    alike: dict[tuple[tuple[Frame, ...], str], list[Record]] = {}
    for each in members:
        frames, main = each.python[0].frames if each.python else (), each.threads[0]
        wait = f"state {main.state}" + (f", waiting in {main.wait_channel}" if main.wait_channel else "")
        alike.setdefault((frames, "" if frames else wait), []).append(each)
    return sorted((Group(same, *place) for place, same in alike.items()), key=lambda group: len(group.members))


def differs(group: Group, groups: Sequence[Group]) -> bool:
    """Says whether it is outnumbered. A Python stack that could not be read is no difference."""
    comparable = (each for each in groups if bool(each.frames) == bool(group.frames))
    return any(len(each.members) > len(group.members) for each in comparable)


def sentences(groups: Sequence[Group]) -> str:
    """Says where the smallest groups and the largest are."""
    shown = [*groups[:-1][: MOST_IN_A_SENTENCE - 1], groups[-1]]
    said = [_sentence(group, groups) for group in shown]
    if rest := len(groups) - len(shown):
        said.append(f"The others are in {text.count(rest, 'more place')}.")
    return " ".join(said)


def _sentence(group: Group, groups: Sequence[Group]) -> str:
    is_one = len(group.members) == 1
    verb = ("differs, and is" if is_one else "differ, and are") if differs(group, groups) else "is" if is_one else "are"
    if not group.frames:
        lacks = ", with no Python stack" if any(each.frames for each in groups) else ""
        return f"{group.name.capitalize()} {verb} in {group.wait}{lacks}."
    # Two ranks may both be in all_reduce, so the call at which their stacks part is named too.
    other = next((each.frames for each in reversed(groups) if each.frames and each is not group), group.frames)
    parting = next((ours for ours, theirs in zip_longest(group.frames[::-1], other[::-1]) if ours != theirs), None)
    under = f", under {parting}" if parting and parting != group.frames[0] else ""
    return f"{group.name.capitalize()} {verb} in {group.frames[0]}{under}."
