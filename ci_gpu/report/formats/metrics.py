"""A textfile for Prometheus's node exporter. This is imported only for --metrics, since its library loads slowly.

Several runners may share one file. Each run replaces the series of the GPUs that it judged, and keeps the others.
"""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

from ci_gpu.model.findings import Code, Status
from ci_gpu.model.gpu import MIB
from ci_gpu.model.report import GpuRow, Report
from ci_gpu.util.tuples import NamedTuple

PREFIX = "gpu_hygiene_"
_LABEL = re.compile("[a-z][a-z0-9_]*")  # for one that is reserved or invalid, the exporter would refuse the whole file
Samples = list[tuple[Mapping[str, str], float]]
# Each has the name of its total in the history, that total's unit, and a description.
_COUNTERS = {
    "runs": ("runs", 1, "Runs of the commands run and clean."),
    "failed_runs": ("failed_runs", 1, "Runs whose status was failed."),
    "killed_processes": ("killed", 1, "Processes ended by all runs."),
    "freed_bytes": ("freed_mib", MIB, "Memory freed by all runs."),
    "leaks": ("leaks", 1, "Times that a job's leftovers were ended."),
    "faults": ("faults", 1, "Faults of GPUs, each once however long it lasted."),
    "resets": ("resets", 1, "Resets of GPUs."),
}


def render(report: Report) -> str:
    """Gives the text of the file, as if no other run wrote to it."""
    return _text(_metrics("gauge", _gauges(report)))


def merge(earlier: str, page: str) -> str:
    """Gives this run's `page`, with what the `earlier` one says of the GPUs that this run did not judge."""
    metrics = {metric.name: metric for metric in text_string_to_metric_families(page)}
    judged = _gpus([sample for metric in metrics.values() for sample in metric.samples]).values()
    samples = _samples(earlier)
    kept = {key for key, gpu in _gpus(samples).items() if not any(map(gpu.is_replaced_by, judged))}
    for name, metric in metrics.items():
        if name.startswith(f"{PREFIX}gpu_"):
            by_gpu = {_key(each): each for each in samples if each.name == name and _key(each) in kept}
            metric.samples.extend(by_gpu.values())

    def any_gpu(name: str) -> bool:
        return any(sample.value for sample in metrics[PREFIX + name].samples)

    for name, value, applies in (("fit", 0, "gpu_failed_gate"), ("lasting_fault", 1, "gpu_lasting_fault")):
        if any_gpu(applies):
            metrics[PREFIX + name].samples = [Sample(PREFIX + name, {}, value)]
    return _text(metrics.values())


def counters(earlier: str, user: str, totals: Mapping[str, int] | None) -> str:
    """Gives the counters of this user's history, with those of the `earlier` page for users whose we cannot read."""
    samples = _samples(earlier)
    table: dict[str, tuple[str, Samples]] = {}
    for name, (total, unit, description) in _COUNTERS.items():
        by_user = {each.labels.get("user", ""): each.value for each in samples if each.name == f"{PREFIX}{name}_total"}
        if totals is not None:
            by_user[user] = totals.get(total, 0) * unit
        if by_user:
            table[name] = (description, [({"user": each}, value) for each, value in sorted(by_user.items())])
    return _text(_metrics("counter", table))


def _gauges(report: Report) -> dict[str, tuple[str, Samples]]:
    """Gives each gauge's description and samples, by its name. The name of one that is by GPU begins with `gpu_`."""
    rows = [({"gpu": row.id, "uuid": row.uuid}, row) for row in _judged(report)]
    failed, now = report.status == Status.FAILED, int(time.time())
    return {
        "fit": ("Whether the node passed the gate.", [({}, not failed)]),
        "lasting_fault": ("Whether the next job would fail too.", [({}, bool(report.lasting_faults))]),
        "gpu_fit": ("Whether the GPU is fit.", [({**gpu, "reason": row.reason}, row.fit) for gpu, row in rows]),
        "gpu_failed_gate": (
            "Whether the GPU kept its last run from passing.",
            [(gpu, failed and not row.fit) for gpu, row in rows],
        ),
        "gpu_lasting_fault": (
            "Whether the GPU would fail the next job too.",
            [(gpu, row.id in report.lasting_faults) for gpu, row in rows],
        ),
        "gpu_memory_used_bytes": (
            "Memory in use after the run.",
            [(gpu, row.after_mib * MIB) for gpu, row in rows if row.after_mib is not None],
        ),
        "gpu_last_run_timestamp_seconds": (
            "When the GPU was last judged.",
            [({**gpu, "pci": row.pci}, now) for gpu, row in rows],
        ),
        "killed_processes": ("Processes ended by the last run.", [({}, report.killed)]),
        "freed_bytes": ("Memory freed by the last run.", [({}, report.freed_mib * MIB)]),
        "duration_seconds": ("How long the last run took.", [({}, round(report.seconds, 3))]),
        "last_run_timestamp_seconds": ("When the last run ended.", [({}, now)]),
    }


def _judged(report: Report) -> list[GpuRow]:
    """A run that did not finish has judged no GPU, and so must clear no fault."""
    codes = {finding.code for stage in report.stages for finding in stage.findings}
    return [] if codes & {Code.CANCELLED, Code.INTERNAL_ERROR} else [row for row in report.gpus if row.was_judged]


def _metrics(kind: str, table: Mapping[str, tuple[str, Samples]]) -> Iterator[Metric]:
    for name, (description, samples) in table.items():
        metric = Metric(PREFIX + name, description, kind)
        for labels, value in samples:
            metric.add_sample(metric.name + "_total" * (kind == "counter"), dict(labels), value)
        yield metric


class _Collected(Collector):
    """Hands over finished metrics. The library's `Gauge` would write into a job's PROMETHEUS_MULTIPROC_DIR."""

    def __init__(self, metrics: Iterable[Metric]) -> None:
        self._metrics = list(metrics)

    def collect(self) -> list[Metric]:
        return self._metrics


def _text(metrics: Iterable[Metric]) -> str:
    registry = CollectorRegistry()
    registry.register(_Collected(metrics))
    return generate_latest(registry).decode()


def _samples(page: str) -> list[Sample]:
    """Reads a page line by line, so that a damaged line costs no other. The exporter refuses timestamps."""
    found = []
    for line in page.split("\n"):
        with suppress(ValueError, IndexError, OverflowError):
            for family in text_string_to_metric_families(line) if line.startswith(PREFIX) else ():
                found += [Sample(each.name, each.labels, float(each.value)) for each in family.samples]
    return [sample for sample in found if all(map(_LABEL.fullmatch, sample.labels))]


class _Gpu(NamedTuple):
    """A GPU as a page names it."""

    id: str
    uuid: str
    pci: str

    def is_replaced_by(self, other: _Gpu) -> bool:
        """An index says least, since each container counts from 0. A new card has its predecessor's address."""
        if self[:2] == other[:2] or (self.uuid and self.uuid == other.uuid):
            return True
        if not (self.pci and other.pci):
            return self.id == other.id
        instances = {gpu.id.partition(":")[2] for gpu in (self, other)}  # under MIG, they share an address
        return self.pci == other.pci and (len(instances) == 1 or "" in instances)


def _key(sample: Sample) -> tuple[str, str]:
    return sample.labels.get("gpu", ""), sample.labels.get("uuid", "")


def _gpus(samples: list[Sample]) -> dict[tuple[str, str], _Gpu]:
    addresses = {_key(sample): sample.labels["pci"] for sample in samples if "pci" in sample.labels}
    return {key: _Gpu(*key, addresses.get(key, "")) for key in map(_key, samples) if key[0]}
