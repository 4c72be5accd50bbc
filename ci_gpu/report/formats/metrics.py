"""A textfile for Prometheus's node exporter."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping

from ci_gpu.model.findings import Status
from ci_gpu.model.gpu import MIB
from ci_gpu.model.report import Report

Samples = list[tuple[Mapping[str, str], float]]


def render(report: Report) -> str:
    rows = [({"gpu": row.id, "uuid": row.uuid}, row) for row in report.gpus if row.in_scope]
    gauges: dict[str, tuple[str, Samples]] = {
        "fit": ("Whether the node passed the gate.", [({}, report.status != Status.FAILED)]),
        "lasting_fault": ("Whether the next job would fail too.", [({}, bool(report.lasting_faults))]),
        "gpu_fit": ("Whether the GPU is fit.", [({**gpu, "reason": row.reason}, row.fit) for gpu, row in rows]),
        "gpu_memory_used_bytes": (
            "Memory in use after the run.",
            [(gpu, row.after_mib * MIB) for gpu, row in rows if row.after_mib is not None],
        ),
        "killed_processes": ("Processes ended by the last run.", [({}, report.killed)]),
        "freed_bytes": ("Memory freed by the last run.", [({}, report.freed_mib * MIB)]),
        "duration_seconds": ("How long the last run took.", [({}, round(report.seconds, 3))]),
        "last_run_timestamp_seconds": ("When the last run ended.", [({}, int(time.time()))]),
    }
    return "".join(line for name, gauge in gauges.items() for line in _gauge(f"gpu_hygiene_{name}", *gauge))


def _gauge(name: str, text: str, samples: Samples) -> Iterator[str]:
    yield f"# HELP {name} {text}\n# TYPE {name} gauge\n"
    for labels, value in samples:
        escaped = {key: each.replace("\\", "\\\\").replace('"', '\\"') for key, each in labels.items()}
        inner = ",".join(f'{key}="{each}"' for key, each in escaped.items())
        yield f"{name}{inner and f'{{{inner}}}'} {value + 0}\n"
