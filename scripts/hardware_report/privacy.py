"""Takes out of a report whatever names a card, a host or a person. One thing always gets the same stand-in."""

from __future__ import annotations

import glob
import hmac
import os
import pwd
import re
import socket
import sys
from pathlib import Path
from typing import Any

from ci_gpu.model.findings import Code
from ci_gpu.report import redact
from ci_gpu.util.files import read_or_empty

# A message of any other kind may describe somebody's process.
PUBLIC_MESSAGES = {
    *(code for code in Code if code.startswith(("check-", "burn-"))),
    *(Code.GPU_FIT, Code.DRIVER_FAULT, Code.HARDWARE_FAULT, Code.NO_GPU, Code.MASK_PROBLEM, Code.INTERNAL_ERROR),
}
PUBLIC_FIELDS = ("command", "status", "reason", "exit_status", "killed", "freed_mib", "gpus", "burns", "copies")
PUBLIC_DEBUG = re.compile(r"probe: |(first|last) scan: |at [\d.]+ s: ")
PRIVATE_IN_A_PROCESS = ("user", "command", "container", "job", "job_url")
# These name nobody, and a driver's answers are full of them.
COMMON_WORDS = {"root", "nobody", "localhost", "nvidia", "amd", "amdgpu", "cuda", "gpu", "tesla"}
# The values of these fields are our own words, or the kernel's, and the replay needs them as they are.
VERBATIM = {"function", "names", "link", "outcome", "code", "level", "status", "vendor", "file"}

UUID = r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"
# A mask may give only the start of a UUID.
HEX_ID = re.compile(rf"(?<![0-9a-f]){UUID}(?![0-9a-f])|(?<=GPU-|MIG-)[0-9a-f][0-9a-f-]*(?![\w])", re.IGNORECASE)
KFD_ID = re.compile(r"(?m)^(?:unique_id|hive_id) ([1-9]\d*)$")
SERIAL_LINE = re.compile(r"(?im)^[\w ]*serial[\w ]*:[ \t]*(\S+)")
PRIVATE_CALL = re.compile("Serial|Hostname|ProcessName|PlatformInfo|Pdi|Certificate|Attestation")
# Where each call's answer has the fabric's cluster UUID. The clique id follows the status that follows it.
CLUSTER_OFFSETS = {"nvmlDeviceGetGpuFabricInfo": 0, "nvmlDeviceGetGpuFabricInfoV": 4}
PATTERNS = {r"/(?:home|Users)/[^/\s'\":]+": "<home>", r"[\w.-]+@[A-Za-z][\w.-]*": "<user>@<host>"}


class Scrubber:
    """It learns what is private as the parts run, and is applied to the whole report each time that is written."""

    def __init__(self) -> None:
        self._key = os.urandom(32)  # It is never stored, so a stand-in cannot be traced to a known card.
        self._words = {"ci_gpu": "ci_gpu"}  # replaced where they stand alone; a user may well be named `ci`
        self._ids: dict[str, str] = {}  # replaced anywhere; both sides are hexadecimal, or both decimal

    @classmethod
    def for_this_host(cls, checkout: Path) -> Scrubber:
        scrubber = cls()
        for name in (socket.gethostname(), read_or_empty("/etc/hostname"), os.environ.get("HOSTNAME", "")):
            short, _, domain = name.partition(".")
            for each in (name, short, domain):
                scrubber.learn(each, "host")
        for user in pwd.getpwall():
            if 1000 <= user.pw_uid < 65534:
                scrubber._learn_user(user.pw_uid)
        scrubber._learn_user(os.getuid())
        for name in ("USER", "LOGNAME", "SUDO_USER"):
            scrubber.learn(os.environ.get(name, ""), "user")
        for folder in (os.environ.get("HOME", ""), os.environ.get("TMPDIR", ""), str(checkout), sys.prefix):
            if folder.rstrip("/") not in ("", "/usr", "/tmp"):
                scrubber.learn(folder.rstrip("/"), "folder")
        for path in glob.glob("/proc/[0-9]*/cmdline"):
            if len(words := read_or_empty(path).replace("\0", " ").split()) > 1:
                scrubber.learn(" ".join(words), "command")
        return scrubber

    def _learn_user(self, uid: int) -> None:
        try:
            user = pwd.getpwuid(uid)
        except KeyError:  # as in a container that was started with --user
            return
        self.learn(user.pw_name, "user")
        self.learn(user.pw_dir.rstrip("/"), "folder")

    def learn(self, text: str, kind: str) -> None:
        # A short number, such as a user's who has no name, could be any figure of the driver's.
        if len(text) > (5 if text.isdigit() or kind == "serial" else 1) and text.lower() not in COMMON_WORDS:
            self._words.setdefault(text, f"<{kind}-{self._stand_in(text)[:4]}>")

    def _stand_in(self, text: str) -> str:
        return hmac.new(self._key, os.fsencode(text), "sha256").hexdigest()

    def _new_digits(self, digits: str) -> str:
        """Each digit depends only on those up to it, so the start of a UUID still matches the whole."""
        return "".join(self._stand_in(digits[: place + 1].lower())[0] for place in range(len(digits)))

    def _new_id(self, match: re.Match[str]) -> str:
        digits = iter(self._new_digits(match[0].replace("-", "")))
        return re.sub("[^-]", lambda _: next(digits), match[0])

    def learn_identifiers(self, raw: dict[str, Any]) -> None:
        """Finds in the raw answers the ids that no pattern would recognise elsewhere."""
        for facts in raw.get("files", {}).values():
            for serial in SERIAL_LINE.findall(facts.get("text", "")):
                self.learn(serial, "serial")
            for decimal in KFD_ID.findall(facts.get("text", "")):
                new = self._new_digits(digits := f"{int(decimal):016x}")
                self._ids[digits] = new
                if len(decimal) > 5:  # A shorter one tells no cards apart, and may be any other figure.
                    self._ids[decimal] = str(int(new, 16))

    def without_processes(self, report: dict[str, Any]) -> dict[str, Any]:
        """Gives only those parts of the tool's JSON report that describe no process, and learns from the others."""
        self.learn(report["host"], "host")
        for process in report["processes"]:
            for field in PRIVATE_IN_A_PROCESS:
                self.learn(process[field], field)
        return {
            **{name: report[name] for name in (*PUBLIC_FIELDS, "seconds")},
            "processes": [
                {name: process[name] for name in ("gpus", "memory_mib", "state", "kind", "rule")}
                for process in report["processes"]
            ],
            "stages": [{**stage, "findings": [*map(_public, stage["findings"])]} for stage in report["stages"]],
            "debug": [line for line in report["debug"] if PUBLIC_DEBUG.match(line)],
        }

    def scrub(self, report: Any) -> Any:
        words = "|".join(map(re.escape, sorted(self._words, key=len, reverse=True))) or "(?!)"
        return self._value(report, re.compile(rf"(?<![A-Za-z0-9])(?:{words})(?![A-Za-z0-9])"))

    def _value(self, value: Any, words: re.Pattern[str]) -> Any:
        if isinstance(value, str):
            return self._text(value, words)
        if isinstance(value, (list, tuple)):
            return [self._value(each, words) for each in value]
        if not isinstance(value, dict):
            return value
        scrubbed = {key: each if key in VERBATIM else self._value(each, words) for key, each in value.items()}
        for old, new in zip(value.get("arguments", ()), scrubbed.get("arguments", ())):
            new.update({key: self._bytes(value["function"], old[key], words) for key in ("in", "out") if key in old})
        if "reason" in value and "outcome" in value:  # a program's own words
            scrubbed["reason"] = "\n".join(map(redact.mask, scrubbed["reason"].splitlines()))
        return scrubbed

    def _identifiers(self, text: str) -> str:
        """Replaces in one pass, so that no stand-in is replaced in its turn."""
        known = "|".join(sorted(self._ids, key=len, reverse=True)) or "(?!)"
        return re.sub(
            f"{known}|{HEX_ID.pattern}",
            lambda match: self._ids.get(match[0].lower()) or self._new_id(match),
            text,
            flags=re.IGNORECASE,
        )

    def _text(self, text: str, words: re.Pattern[str]) -> str:
        for pattern, stand_in in PATTERNS.items():
            text = re.sub(pattern, stand_in, text)
        return self._identifiers(words.sub(lambda match: self._words[match[0]], text))

    def _bytes(self, function: str, digits: str, words: re.Pattern[str]) -> str:
        """Keeps every field of a structure in its place."""
        if PRIVATE_CALL.search(function):
            return ""
        data = bytearray.fromhex(digits)
        if (start := CLUSTER_OFFSETS.get(function)) is not None:
            for field in (slice(start, start + 16), slice(start + 20, start + 24)):
                data[field] = bytes(len(data[field]))
        text = self._identifiers(data.decode("latin-1"))
        # A name of two or three letters could be the bytes of any figure.
        text = words.sub(lambda match: "x" * len(match[0]) if len(match[0]) > 3 else match[0], text)
        return text.encode("latin-1").hex()


def _public(finding: dict[str, Any]) -> dict[str, Any]:
    fields = {name: finding[name] for name in ("code", "level", "reason")}
    is_public = finding["code"] in PUBLIC_MESSAGES
    return {**fields, "name": finding["name"], "message": finding["message"]} if is_public else {**fields, "name": ""}
