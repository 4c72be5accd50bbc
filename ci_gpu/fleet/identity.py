"""Tells which names lead to one host, by the UUIDs of its GPUs."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ci_gpu.model.report import Report

_NO_UUID = r"(?i)((GPU|MIG)-)?([-0]*|[-f]*)"  # nothing, or the filler of a card that has none


def by_host(reports: Sequence[Report]) -> list[list[Report]]:
    """Groups the reports that share a GPU, in the order given. A report with no UUID is a host of its own."""
    hosts: list[list[Report]] = []
    owners: dict[str, list[Report]] = {}
    for report in reports:
        uuids = [gpu.uuid for gpu in report.gpus if not re.fullmatch(_NO_UUID, gpu.uuid)]
        host = next((owners[uuid] for uuid in uuids if uuid in owners), [])
        if not host:
            hosts.append(host)
        host.append(report)
        owners.update(dict.fromkeys(uuids, host))
    return hosts
