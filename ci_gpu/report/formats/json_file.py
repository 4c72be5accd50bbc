"""The JSON report."""

from __future__ import annotations

import json
from typing import Any

from ci_gpu.model.report import Report


def render(report: Report) -> str:
    return json.dumps({"version": report.version, **plain(report)}, indent=2) + "\n"


def plain(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        return {name: plain(each) for name, each in value._asdict().items()}
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    return [plain(each) for each in value] if isinstance(value, tuple) else value
