"""Reads the list of hosts. No name that passes here can be taken for an option, or mean anything to a shell."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

from ci_gpu.util.errors import UsageError

MOST_HOSTS, LARGEST_FILE = 10_000, 4 << 20
_USER, _NAME, _IPV6 = r"(?:\w[\w.-]*@)?", r"\w[\w.-]{0,252}", r"[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]+"
_SLOTS = r"(?i)[\s,;]+(?:(?:max[-_]?)?(?:slots|cpus?|count)|n?gpus|ppn)\s*=\s*\w+"  # as MPI and its like add


def read(given: Iterable[str], path: str) -> list[str]:
    """Gives the hosts from the command line and from the file at `path`, in order and each only once."""
    texts = [("the list of hosts", text) for text in given] + list(_lines(path) if path else ())
    hosts: dict[str, str] = {}
    for source, text in texts:
        for number, pattern in enumerate(_patterns(text), 1):
            for host in _expand(pattern, f"entry {number} in {source}"):
                known = hosts.setdefault(host.rpartition("@")[2].lower(), host)
                if "@" in known and "@" in host and known.partition("@")[0] != host.partition("@")[0]:
                    raise UsageError(
                        f"{known} and {host} may be one host or two. For two, name them in your ssh config"
                    )
            if len(hosts) > MOST_HOSTS:
                raise UsageError(f"there are more than {MOST_HOSTS} hosts")
    if not hosts:
        raise UsageError("the list of hosts is empty")
    return list(hosts.values())


def _lines(path: str) -> Iterator[tuple[str, str]]:
    """Yields each line of a hosts file, without comments or slots, after the name that errors give it."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise UsageError(f"--hosts-file cannot be read: {error.strerror}") from None
    except ValueError:
        raise UsageError("--hosts-file is not UTF-8 text: save it as that") from None
    if len(text) > LARGEST_FILE:
        raise UsageError(f"--hosts-file is larger than {LARGEST_FILE >> 20} MiB")
    for number, line in enumerate(text.splitlines(), 1):
        yield f"line {number} of --hosts-file", re.sub(_SLOTS, " ", line.partition("#")[0])


def _patterns(text: str) -> list[str]:
    """Splits text at commas and blanks, except within a range's brackets."""
    text = re.sub(r"\[[^\]]*\]", lambda match: re.sub(r"\s", "", match[0]), text)
    return re.findall(r"(?:\[[^\]]*\]|[^\s,;])+", text)


def _expand(pattern: str, source: str) -> list[str]:
    """Gives the hosts that a name or a range stands for.

    Anything else raises UsageError, which gives its place, `source`, and never its text: that may be a password.
    """
    plain = re.sub(r"\[[0-9]{1,9}(?:[-,/][0-9]{1,9})*\]", "0", pattern)
    if not re.fullmatch(f"{_USER}(?:{_NAME}|{_IPV6})", plain, re.ASCII):
        hint = " Log in with a key, put ports and the like in your ssh config, and write slots as slots=N."
        raise UsageError(
            f"{source} is not a host, user@host or a range like gpu[01-08]. It is not shown, in case it is a secret."
            + hint * bool(re.search("[:=]", plain))
        )
    if plain.rpartition("@")[2].isdigit():  # ssh would take 8 for the address 0.0.0.8
        raise UsageError(f"{source} is a number, and no host. Write slots as slots=N.")
    spans = (re.findall(r"(\d+)(?:-(\d+))?", span) for span in re.findall(r"\[(.*?)\]", pattern))
    if math.prod(sum(abs(int(b or a) - int(a)) + 1 for a, b in span) for span in spans) > MOST_HOSTS:
        raise UsageError(f"{source} is more than {MOST_HOSTS} hosts")
    try:
        return list(NodeSet(pattern, resolver=RESOLVER_NOGROUP)) if "[" in pattern else [pattern]
    except NodeSetException:
        raise UsageError(f"{source} is not a valid range: write it upwards, with like padding, as in [01-10]") from None
