"""Writes the options into action.yml and docs/options.md, between their marks: `python -m scripts.options`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from action.inputs import HOST_INPUTS, LEFT_OUT
from ci_gpu.config import groups
from ci_gpu.config.groups import Group
from ci_gpu.config.history import HistorySettings
from ci_gpu.config.options import Option, options_of
from ci_gpu.config.settings import BurnSettings, LaunchSettings, Settings

ROOT = Path(__file__).parent.parent
BETWEEN_MARKS = re.compile(r"(?<=Start of what scripts/options.py writes)(.*\n)(?:.*\n)*?(?=.*End of what)")
# The action's own `python` input serves the burn too.
INPUTS = [each for each in options_of(Settings) if each.name != "python"]


def action_inputs() -> Iterator[str]:
    for each in INPUTS:
        sentences = [each.help]
        if not each.metavar:
            sentences.append("Set it to `true` or `false`.")
        if each.shown_default:
            sentences.append(f"The default is {each.shown_default}.")
        yield f"  {each.switch[2:]}:\n    description: {json.dumps(' '.join(sentences))}"
        if f"INPUT_{each.name.upper()}" in HOST_INPUTS:
            yield f"    default: {json.dumps(LEFT_OUT)}"


def action_variables() -> Iterator[str]:
    for each in INPUTS:
        yield f"        INPUT_{each.name.upper()}: ${{{{ inputs.{each.switch[2:]} }}}}"


def tables(*shown: Group) -> Iterator[str]:
    options = dict.fromkeys(options_of(BurnSettings) + options_of(LaunchSettings) + options_of(HistorySettings))
    for group in shown:
        yield f"\n### {group.title}\n\n| option | default | meaning |\n|---|---|---|"
        yield from (row(each) for each in options if each.group == group)
    yield ""


def row(option: Option) -> str:
    usage = f"`{option.switch} {option.metavar}".strip() + "`" + (f", `{option.short}`" if option.short else "")
    meaning = re.sub(r"--[a-z-]+|GPU_HYGIENE_\w+|gpu\[01-64\]|user@host", r"`\g<0>`", option.help)
    if option.alias:
        meaning += f" `{option.alias}` sets it too."
    if option.page:
        meaning += f" [More]({option.page})."
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in (usage, option.shown_default, meaning)) + " |"


def filled(path: Path, parts: Sequence[Iterator[str]]) -> str:
    """Gives the file's text, with one part between each pair of marks."""
    remaining = iter(parts)
    return BETWEEN_MARKS.sub(lambda found: found[1] + "\n".join(next(remaining)) + "\n", path.read_text())


def texts() -> dict[Path, str]:
    action, manual = ROOT / "action.yml", ROOT / "docs/options.md"
    return {
        action: filled(action, (action_inputs(), action_variables())),
        manual: filled(manual, (tables(*groups.ALL),)),
    }


if __name__ == "__main__":
    for path, text in texts().items():
        path.write_text(text)
