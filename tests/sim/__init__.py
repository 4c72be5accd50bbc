"""A GPU host for tests and benchmarks: real processes, users, cgroups and namespaces, with simulated GPUs.

    with Node() as node:                            # in a test, the `node` fixture
        gpus = node.nvidia(2)                       # or node.amd(2); node.driver injects faults
        runner = node.runner()
        old_job = runner.job()
        leftover = old_job.start("VLLM::EngineCore").use(gpus[0], 30_000).wipe_environment()
        old_job.exit()
        step = runner.job().tool("run --junit $OUT/junit.xml")      # or .step("any shell script")
        assert (step.code, step.outputs["status"], leftover.alive) == (0, "cleaned", False)

The caller stays outside, and each process on the node does what its `Process` object is told. The node's root is a
temporary folder: `node.files("/dev/kmsg")` is a path that the caller can use. Closing the node ends its PID 1, and
with that everything on it. A script imports `tests.sim` from the checkout and checks `why_unavailable()`.
"""

from .node import ALICE, CHECKOUT, CI, HOSTNAME, ROOT, Node, why_unavailable
from .process import until

__all__ = ["ALICE", "CHECKOUT", "CI", "HOSTNAME", "ROOT", "Node", "until", "why_unavailable"]
