"""The processes and containers that hold the selected GPUs, each with its verdict."""

from __future__ import annotations

from ci_gpu.gate.usage import Use
from ci_gpu.model.process import Container, Process
from ci_gpu.ownership.evidence import Judgement
from ci_gpu.util.tuples import NamedTuple

NO_USE = Use({}, listed=False)


class Holder(NamedTuple):
    """A process that uses a selected GPU or port, or is judged with one that does."""

    process: Process
    judgement: Judgement
    use: Use = NO_USE
    endable: bool = False  # by `--scope all`, if not by the scope in force
    ports: tuple[int, ...] = ()  # that it listens on, of those asked about
    out_of_reach: bool = False  # in a pod, which is Kubernetes's to end

    @property
    def holds(self) -> bool:
        return bool(self.use.sizes or self.use.vague)


class ContainerHolder(NamedTuple):
    """A container holds the GPUs that it was given, even before it opens one. Its memory is booked to its processes."""

    container: Container
    judgement: Judgement
    gpus: tuple[str, ...] = ()
    working_on: tuple[str, ...] = ()  # those of its GPUs that it is seen to use
    endable: bool = False  # by `--scope all`, if not by the scope in force
    ports: tuple[int, ...] = ()  # that it publishes, of those asked about
