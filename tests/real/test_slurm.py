"""The manual's recipe for Slurm, as written, under a real Slurm."""

import pytest

from tests.real.support import break_hardware
from tests.sim import CHECKOUT
from tests.sim.slurm import Slurm
from tests.sim.stand_in import StandIn

RECIPE = (
    "gpu-hygiene run --on-fault"
    """ 'scontrol update NodeName=$(hostname -s) State=DRAIN Reason="GPU $GPU_HYGIENE_REASON"'"""
)
each_hook = pytest.mark.parametrize("hook", ["Prolog", "Epilog", "HealthCheckProgram"])


@pytest.fixture
def start_slurm(node):
    if reason := Slurm.why_unavailable():
        pytest.skip(reason)
    return lambda gpus, hook: Slurm(node, gpus, hook, RECIPE)


def assert_in_service(slurm, status):
    assert slurm.drain_reason is None
    # Slurm ignores a health check's exit status, so one that could not even run would leave the node in service too.
    assert status in (0, 1)
    assert "Traceback" not in slurm.log


def test_the_manual_gives_this_recipe():
    assert any(RECIPE in page.read_text() for page in CHECKOUT.glob("docs/**/*.md"))


@each_hook
def test_a_busy_node_stays_in_service_until_its_hardware_fails(node, start_slurm, hook):
    gpus = node.nvidia(2)
    slurm = start_slurm(gpus, hook)
    trainer = StandIn(node, "python3 train.py")
    slurm.submit(trainer, gpus=1)  # Slurm hands out its GPUs in order
    wanted = [trainer.process.use(gpus[0]), node.login().start("python3 notebook.py").use(gpus[1])]

    # A job without a GPU gets no mask, so its scripts see both GPUs. The next job is given the person's.
    for count in (0, 1):
        assert_in_service(slurm, slurm.run_hook(gpus=count))
    assert all(each.alive for each in wanted)

    break_hardware(gpus[1])
    slurm.run_hook(gpus=1)
    assert slurm.drain_reason == "GPU hardware"
    assert all(each.alive for each in wanted)


@each_hook
def test_a_node_without_gpus_stays_in_service(start_slurm, hook):
    slurm = start_slurm([], hook)
    assert_in_service(slurm, slurm.run_hook())


def test_stranded_memory_drains_the_node_before_slurm_kills_the_health_check(node, start_slurm):
    gpus = node.nvidia(2)
    slurm = start_slurm(gpus, "HealthCheckProgram")
    gpus[0].leak()
    slurm.run_hook()
    assert slurm.drain_reason == "GPU stranded"


def test_an_epilog_ends_what_its_job_left_and_spares_a_running_jobs_daemon(node, start_slurm):
    gpus = node.nvidia(2)
    slurm = start_slurm(gpus, "Epilog")
    daemons, pauses = ([StandIn(node, command) for _ in gpus] for command in ("python3 serve.py", "sleep infinity"))
    for gpu, daemon, pause in zip(gpus, daemons, pauses):
        job = slurm.submit(f"(setsid {daemon} &); {pause}", gpus=1)  # Slurm loses track of an orphan
        daemon.process.use(gpu)

    slurm.arm_hook()
    pauses[1].process.exit()
    status = slurm.wait_for_hook(job)

    assert [daemon.process.alive for daemon in daemons] == [True, False]
    assert_in_service(slurm, status)
