"""The options of `history`."""

from __future__ import annotations

import re
import time
from contextlib import suppress
from datetime import datetime, timezone

from ci_gpu.config import parsing
from ci_gpu.config.groups import HISTORY
from ci_gpu.config.options import option
from ci_gpu.config.settings import Settings


def moment(text: str) -> int:
    """Takes a date, which is in UTC unless it names its zone, or how long ago. Gives the Unix time."""
    with suppress(ValueError, OverflowError):
        if re.match(r"[0-9]{4}-", text):
            given = datetime.fromisoformat(re.sub(r"\s*(Z|UTC)$", "+00:00" * (":" in text), text.upper()))
            return max(int(given.replace(tzinfo=given.tzinfo or timezone.utc).timestamp()), 0)
        if re.search(r"[A-Za-z]", text):  # a bare 7 is more likely days than the seconds that it is elsewhere
            return max(int(time.time() - parsing.long_seconds(text.lower().removesuffix("ago"))), 0)
    raise ValueError("expected a time with its unit, such as 12h, 7d or 2w, or a date, such as 2026-03-31")


class HistorySettings(Settings):
    """It shares the options for hosts and --json with the other commands."""

    since: int = option(
        *(HISTORY, 0, moment, "WHEN"),
        "Count only what happened in this time, such as 12h or 7d, or from this date in UTC, such as 2026-03-31.",
        page="history.md",
    )
