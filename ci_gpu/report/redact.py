"""How much of a command line a report may show. The runner masks only the present job's secrets."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from ci_gpu.report.text import shorten

HIDDEN = "***"
BRIEF_LENGTH, FULL_LENGTH, MOST_READ = 160, 1000, 8000

# Patterns stay uncompiled until a report has a process to show.
_SECRET_WORD = r"(?:key|token(?!s|iz)|secret|passw(?:or)?d|pass(?:phrase)?\b|pwd|credential|auth|cookie|signature|dsn)"
_SECRET_NAME = rf"(?i){_SECRET_WORD}[\w.-]{{0,40}}"
_SHAPES = (
    r"()\b(?:hf_|gh[pousr]_|github_pat_|glpat-|glrt-|sk-|[sr]k_live_|xox[a-z]-|nvapi-|pypi-|npm_|AIza)[\w-]{16,}",
    r"()\b(?:AKIA|ASIA)[A-Z0-9]{16}",
    r"()\beyJ[\w-]{8,}\.[\w.-]+",  # a JSON web token
    r"()\b[0-9a-f]{32,}\b",
    r"(?s)()-----BEGIN [A-Z ]*PRIVATE KEY.*",
    r"(://)[^\s/]*(?::\S*)?(?=@)",
    r"(://hooks\.[\w.]+/|/api/webhooks/)\S+",
    r"(?i)(\b(?:bearer|basic)\s+)\S+",
    rf"""{_SECRET_NAME.replace("(?i)", "(?i)(")}["']?\s*[=:]\s*(?:token\s+)?)(?:"[^"]*"|'[^']*'|\S+)""",
    rf"""(?i)((?<!\S)-[\w.-]{{0,40}}{_SECRET_WORD}[\w.-]{{0,40}}\s+)(?:"[^"]*"|'[^']*'|\S+)""",
    r"(?i)([?&]sig=|(?<!\S)(?:-u|--user)[\s=][^\s:]*:)\S+",
)
_INTERPRETER = r"(?:python|pypy)[\d.]*t?|(?:ba|da|z)?sh|node|perl|ruby|julia|Rscript"
_LAUNCHERS = ("torchrun", "deepspeed", "accelerate", "pytest", "mpirun", "mpiexec", "srun", "uv", "pt_elastic")
_PLAIN = r"[\w.+:\[\]()-]{1,80}"


def mask(text: str) -> str:
    for shape in _SHAPES:
        text = re.sub(shape, rf"\g<1>{HIDDEN}", text)
    return text


def command(argv: Sequence[str], name: str, full: bool) -> str:
    words = [word for word in argv if word] or [name or "?"]
    if full:
        return shorten(mask(" ".join(_without_secret_values(words))[:MOST_READ]), FULL_LENGTH)
    # A process that has set its own title has it all in the first word.
    words = [*(words[0].split() or ["?"]), *words[1:]]
    return shorten(" ".join(_brief(words[:200])), BRIEF_LENGTH)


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
    interprets = bool(re.fullmatch(_INTERPRETER, program))
    wants_script = interprets or program in _LAUNCHERS
    shown = [shorten(mask(program), 80)]
    for before, word in zip(["", *words[1:]], words[1:]):
        if word == "--":
            break
        if _takes_secret(before):
            continue
        if option := re.match(r"--[A-Za-z][\w.-]{0,40}(?==|$)|-[A-Za-z]", word):
            shown.append(mask(option[0]))
            if interprets and wants_script and re.fullmatch(r"-[a-zA-Z]*[ce]", word):  # code comes next
                interprets = wants_script = False
        elif wants_script and before not in ("-W", "-X"):
            script = os.path.basename(word)
            # A launcher's options have values, so there only a name that looks like a script is one.
            certain = before == "-m" or (interprets and not before.startswith("--") and before != "-")
            if re.fullmatch(_PLAIN, script) and (certain or script.endswith((".py", ".sh", ".js"))):
                shown.append(mask(script))
                wants_script = script in _LAUNCHERS or script.startswith("torch.distributed.")
            elif interprets:
                wants_script = False
            interprets = False
    return shown
