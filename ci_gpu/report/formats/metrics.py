"""A textfile for Prometheus's node exporter. This is imported only for --metrics, since its library loads slowly."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.registry import Collector

from ci_gpu.model.findings import Status
from ci_gpu.model.gpu import MIB
from ci_gpu.model.report import Report

Samples = list[tuple[Mapping[str, str], float]]


def render(report: Report) -> str:
    """Gives the text of the file."""
    registry = CollectorRegistry()
    registry.register(_ReportCollector(report))
    return generate_latest(registry).decode()


class _ReportCollector(Collector):
    """Turns a report into gauges. The library's `Gauge` would write into a job's PROMETHEUS_MULTIPROC_DIR."""

    def __init__(self, report: Report) -> None:
        self._report = report

    def collect(self) -> Iterator[Metric]:
        for name, (description, samples) in _gauges(self._report).items():
            metric = Metric(f"gpu_hygiene_{name}", description, "gauge")
            for labels, value in samples:
                metric.add_sample(metric.name, dict(labels), value)
            yield metric


def _gauges(report: Report) -> dict[str, tuple[str, Samples]]:
    """Gives each gauge's description and samples, by its name."""
    rows = [({"gpu": row.id, "uuid": row.uuid}, row) for row in report.gpus if row.in_scope]
    return {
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
