"""How much of a command line a report may show. The runner masks only the present job's secrets."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from ci_gpu.report.text import shorten

HIDDEN = "***"
BRIEF_LENGTH, FULL_LENGTH, MOST_READ = 160, 1000, 8000

# Patterns stay uncompiled until a report has a process to show.
_SECRET_WORD = r"(?:key|token(?!iz)|secret|passw(?:or)?d|pass(?:phrase)?\b|pwd|credential|auth|cookie|signature|dsn)"
_SECRET_NAME = rf"(?i){_SECRET_WORD}[\w.-]{{0,40}}"
_SHAPES = (
    r"()\b(?:hf_|gh[pousr]_|github_pat_|glpat-|glrt-|sk-|[sr]k_live_|xox[a-z]-|nvapi-|pypi-|npm_|AIza)[\w-]{16,}",
    r"()\b(?:AKIA|ASIA)[A-Z0-9]{16}",
    r"()\beyJ[\w-]{8,}\.[\w.-]+",  # a JSON web token
    r"()\b[0-9a-f]{32,}\b",
    r"(?s)()-----BEGIN [A-Z ]*PRIVATE KEY.*",
    r"(://)[^\s/]*(?::\S*)?(?=@)",
    r"((?<![^\s(=,'])[\w.-]{1,64}:)(?!//)\S{1,256}(?=@(?!sha256:))",  # user:password@host
    r"(://hooks\.[\w.]+/|/api/webhooks/)\S+",
    r"(?i)(\b(?:bearer|basic)\s+)\S+",
    rf"""{_SECRET_NAME.replace("(?i)", "(?i)(")}["']?\s*[=:]\s*(?:token\s+)?)(?:"[^"]*"|'[^']*'|\S+)""",
    rf"""(?i)((?<!\S)-[\w.-]{{0,40}}{_SECRET_WORD}[\w.-]{{0,40}}\s+)(?:"[^"]*"|'[^']*'|\S+)""",
    r"(?i)([?&]sig=|(?<!\S)(?:-u|--user)[\s=][^\s:]*:)\S+",
)
_PYTHON, _SHELL = r"(?:python|pypy)[\d.]*t?", r"(?:ba|da|z)?sh"
_TORCH_LAUNCHERS = ("torchrun", "torch.distributed.run", "torch.distributed.launch")
_LAUNCHERS = (*_TORCH_LAUNCHERS, "deepspeed", "accelerate", "pytest", "mpirun", "mpiexec", "srun", "uv", "node")
_PLAIN = r"[\w.+:\[\]()-]{1,80}"


def mask(text: str) -> str:
    for shape in _SHAPES:
        text = re.sub(shape, rf"\g<1>{HIDDEN}", text)
    return text


def command(argv: Sequence[str], name: str, full: bool) -> str:
    words = [word for word in argv if word] or [name or "?"]
    if full:
        return shorten(_mask_command(" ".join(_without_secret_values(words))[:MOST_READ]), FULL_LENGTH)
    if title := re.match(r"\[pytest-xdist \w{1,20}\]", words[0]):  # a test's name follows, with its parameters
        return title[0]
    # A process that has set its own title has it all in the first word.
    words = [*(words[0].split() or ["?"]), *words[1:]]
    return shorten(" ".join(_brief(words[:200])), BRIEF_LENGTH)


def _mask_command(line: str) -> str:
    """A worker's title, such as `tokenspeed::scheduler`, has the shape of a secret's name and value, but is none."""
    framework, separator, role = line.partition("::") if re.match(r"[\w-]+::", line) else ("", "", line)
    return mask(framework) + separator + mask(role)


def _takes_secret(word: str) -> bool:
    return bool(re.fullmatch(rf"(?i)-[\w.-]{{0,40}}{_SECRET_WORD}[\w.-]{{0,40}}", word))


def _without_secret_values(words: list[str]) -> list[str]:
    """Done word by word as well, since a value may hold blanks."""
    shown = []
    for before, word in zip(["", *words], words[:MOST_READ]):
        name, equals, _ = word.partition("=")
        if _takes_secret(before):
            word = HIDDEN
        elif equals and _takes_secret("-" + name):
            word = f"{name}={HIDDEN}"
        shown.append(word)
    return shown


def _brief(words: list[str]) -> list[str]:
    """The program, its script or module, and the names of options."""
    program = os.path.basename(words[0].partition("=")[0]) or "?"
    words = words[1 : words.index("--", 1)] if "--" in words[1:] else words[1:]
    scripts = dict(_scripts(program, words, 0))
    shown = [shorten(_mask_command(program), 80)]
    for place, (before, word) in enumerate(zip(["", *words], words)):
        if _takes_secret(before):
            continue
        if option := re.match(r"--[A-Za-z][\w.-]{0,40}(?==|$)|-[A-Za-z]", word):
            shown.append(mask(option[0]))
        if re.fullmatch(_PLAIN, scripts.get(place, "")):
            shown.append(mask(scripts[place]))
    return shown


def _scripts(program: str, words: list[str], start: int) -> Iterator[tuple[int, str]]:
    """Gives the position and name of the program's script or module, and then of that one's, if it is a launcher."""
    python, shell = re.fullmatch(_PYTHON, program), re.fullmatch(_SHELL, program)
    for place, word in enumerate(words[start:], start):
        before = words[place - 1] if place > start else ""
        if word == "-" or re.match(r"-[a-bd-ln-zA-VY]*c" if python else r"-[a-zA-Z]*[cs]" if shell else "$", word):
            return  # the code is in the next word or on stdin, and what follows are its arguments
        if python and (module := re.fullmatch(r"-[a-ln-zA-VY]*m(.+)", word)):
            name = module[1]
        elif word.startswith(("-", "+")):
            continue
        elif python or shell:
            if re.fullmatch(r"--check.+|-\w*[WX]" if python else r"--.+file|[-+]\w*[oO]", before):  # an option's value
                continue
            name = os.path.basename(word)
        elif program in _LAUNCHERS and (
            word.endswith((".py", ".js")) or (before == "-m" and program in _TORCH_LAUNCHERS)
        ):
            name = os.path.basename(word)
        else:
            continue
        yield place, name
        if name in _LAUNCHERS:
            yield from _scripts(name, words, place + 1)
        return
