"""AMD machines other than a healthy MI300X, and hosts that have a display chip beside their cards."""

import errno
import time

import pytest

from ci_gpu.vendors.amd.card import Card
from tests.e2e.checks import NO_WAIT, alerts, assert_ended, assert_fit, assert_spared, assert_unfit
from tests.sim import ALICE, ROOT, fuse, pci
from tests.sim.amd import DISPLAY_CHIP, MI300X, RADEON, STRIX_HALO
from tests.sim.memory import MIB

RUN = f"run {NO_WAIT}"
needs_fuse = pytest.mark.skipif(bool(fuse.why_no_fuse()), reason=str(fuse.why_no_fuse()))


def assert_quietly_fit(step, gpus="0"):
    assert_fit(step, gpus=gpus)
    assert alerts(step) == ""


@pytest.fixture
def root_job(node):
    return node.runner(uid=ROOT).job()


@pytest.mark.parametrize("model", [MI300X, RADEON, DISPLAY_CHIP, STRIX_HALO], ids=lambda model: str(model.target))
def test_how_an_idle_machine_was_set_up_gives_no_warning(node, runner, model):
    [gpu] = node.amd([model])
    gpu.be_healthy()
    gpu.set(current_link_width=4, max_link_width=16, power_dpm_force_performance_level="high")
    assert_quietly_fit(runner.job().tool(RUN))


def test_errors_are_read_under_their_newer_names(node, runner):
    [gpu], job = node.amd(1), runner.job()
    gpu.set(**{"ras/aca_umc": "ue: 0\nce: 7\nde: 0"})
    assert_quietly_fit(job.tool(RUN))
    gpu.set(**{"ras/aca_umc": "ue: 0\nce: 7\nde: 1"})
    assert "deferred RAS errors (1 in umc)" in alerts(job.tool(RUN))
    gpu.set(**{"ras/aca_umc": "ue: 2\nce: 7\nde: 0", "ras/umc_err_count": "ue: 0\nce: 0"})
    assert_unfit(step := job.tool(RUN), "hardware")
    assert "2 in umc" in alerts(step)


@needs_fuse
@pytest.mark.parametrize("error", [errno.EPERM, errno.EBUSY])
def test_a_sleeping_radeon_is_fit(node, runner, error):
    node.amd([RADEON])[0].refuse_sensors(error, "suspended")
    assert_quietly_fit(runner.job().tool(RUN))


@needs_fuse
def test_cards_that_stay_in_a_reset_fail_after_one_wait(node, runner):
    for gpu, error in zip(node.amd(3), (errno.EPERM, errno.EBUSY, errno.EPERM)):
        gpu.refuse_sensors(error, "active")
    step = runner.job().tool(f"{RUN} --min-gpus 1 --skip-check temperature", limit=25)
    assert_unfit(step, "hardware")
    assert "stuck in a reset" in alerts(step)


@needs_fuse
def test_a_reset_that_ends_is_waited_for(node, runner):
    files = node.amd(1)[0].refuse_sensors(errno.EPERM, "active")
    step = runner.job().begin(f"gpu-hygiene {RUN}")
    time.sleep(1.5)
    fuse.mend(node, files)
    assert_quietly_fit(step.wait(20))


@needs_fuse
def test_one_sensor_that_refuses_is_no_reset(node, runner):
    fuse.mend(node, node.amd(1)[0].refuse_sensors(errno.EPERM, "active")[:1])
    assert_quietly_fit(runner.job().tool(RUN))


def test_a_card_that_could_not_be_woken_fails(node, runner):
    node.amd([RADEON])[0].set(**{"power/runtime_status": "error"})
    assert_unfit(runner.job().tool(RUN), "hardware")


@pytest.mark.parametrize("model", [STRIX_HALO, STRIX_HALO._replace(target=130500)], ids=["known", "future"])
def test_an_apu_that_is_full_fails(node, root_job, model):
    server = node.login().start("llama-server").use(node.amd([model])[0], 80_000)
    assert_unfit(step := root_job.tool(RUN), "busy")
    assert_spared(step, server)


def test_host_memory_that_a_card_has_pinned_does_not_count(node, runner):
    node.amd([RADEON])[0].set(mem_info_gtt_used=9000 * MIB)
    assert_quietly_fit(runner.job().tool(RUN))


@pytest.mark.parametrize("env", [{}, {"ROCR_VISIBLE_DEVICES": "0"}], ids=str)
def test_a_display_chip_does_not_stand_in_for_a_lost_card(node, runner, env):
    node.amd([RADEON, DISPLAY_CHIP])[0].lose()
    assert_unfit(runner.job().tool(f"{RUN} --min-gpus 1", env=env), "hardware")
    assert_fit(runner.job().tool(f"{RUN} --skip-check bus", env=env))


def test_a_display_card_that_the_driver_refuses_is_not_missed(node, runner):
    node.amd([MI300X, RADEON])[1].lose()
    assert_quietly_fit(runner.job().tool(RUN))


def test_a_lost_accelerator_is_missed_beside_any_card(node, runner):
    node.amd([MI300X, RADEON])[0].lose()
    assert_unfit(runner.job().tool(RUN), "hardware")


def small_nvidia_card(gpu):
    gpu.total = 2048 * MIB
    gpu.publish()
    return gpu


@pytest.fixture(params=["nvidia", "amd"])
def card_and_chip(node, request):
    if request.param == "amd":
        return node.amd([RADEON, DISPLAY_CHIP])
    card, chip = node.nvidia(2)
    return card, small_nvidia_card(chip)


def test_a_display_chip_does_not_stand_in_for_a_busy_card(node, root_job, card_and_chip):
    node.login().start("python3 train.py").use(card_and_chip[0], 20_000)
    assert_unfit(root_job.tool(f"{RUN} --min-gpus 1"), "busy")
    assert_unfit(root_job.tool(f"{RUN} --min-gpus 1 --devices all"), "busy")
    assert_fit(root_job.tool(f"{RUN} --devices 1"), gpus="1")


def test_a_display_chip_is_cleaned_but_does_not_fail_the_gate(runner, card_and_chip):
    old_job, chip = runner.job(), card_and_chip[1]
    leftover = old_job.start("python3 train.py").use(chip, 100)
    old_job.exit()
    chip.leak(900)
    assert_ended(step := runner.job().tool(RUN), leftover)
    assert step.outputs["clean-gpus"] == "0"


def test_a_display_card_does_not_stand_in_for_the_other_vendors_accelerator(node, runner):
    small_nvidia_card(node.nvidia(1)[0])
    pci.plug(node.files, pci.address(1), 0x1002, MI300X.device, MI300X.pci_class, None)
    assert_unfit(runner.job().tool(RUN), "driver")


@pytest.mark.parametrize(("model", "key"), [(RADEON, "memory"), (STRIX_HALO, "resident")], ids=["card", "apu"])
def test_a_desktop_does_not_count(node, root_job, model, key):
    [gpu], logind = node.amd([model]), node.service("systemd-logind")
    shell = gpu.draw(node.service("gnome-shell", uid=ALICE), 1200, logind, file="/dev/dri/card1", key=key)
    assert_quietly_fit(step := root_job.tool(f"{RUN} --scope all"))
    assert_spared(step, shell, logind)


def test_a_desktop_excuses_only_its_own_memory(node, root_job):
    [gpu] = node.amd([RADEON])
    gpu.draw(node.service("gnome-shell"), 1200)
    gpu.leak(1000)
    assert_unfit(root_job.tool(RUN))


def test_a_desktop_that_this_user_cannot_read_is_not_stranded(node, runner):
    node.amd([RADEON])[0].draw(node.service("Xorg"), 1200)
    assert_unfit(step := runner.job().tool(RUN), "busy")
    assert "--sudo" in alerts(step)


def test_a_persons_vulkan_program_is_named_and_spared(node, root_job):
    game = node.amd([RADEON])[0].draw(node.login().start("vkquake"), 6000)
    assert_unfit(step := root_job.tool(RUN), "busy")
    assert_spared(step, game)
    assert "vkquake" in alerts(step)


def test_a_vulkan_leftover_is_ended_only_on_the_card_that_it_uses(node, runner):
    gpus, old_job = node.amd([RADEON, RADEON]), runner.job()
    leftover = gpus[1].draw(old_job.start("llama-server").map(gpus[0].file), 6000)
    old_job.exit()
    job = runner.job()
    assert_spared(job.tool(f"{RUN} --devices 0"), leftover)
    assert_ended(job.tool("run --devices 1"), leftover)


def test_no_scope_ends_a_persons_program_on_a_display_chip_beside_a_card(node, root_job):
    browser = node.amd([RADEON, DISPLAY_CHIP])[1].draw(node.login().start("firefox"), 200)
    assert_spared(root_job.tool(f"{RUN} --scope all"), browser)


def test_launch_puts_no_rank_on_a_display_chip(node, runner):
    node.amd([DISPLAY_CHIP, RADEON])
    step = runner.job().tool("launch 1 sh -c 'echo $ROCR_VISIBLE_DEVICES'")
    assert (step.code, step.log.strip()) == (0, "1")


@pytest.mark.parametrize(
    ("check", "changed"),
    [("clocks", {"power_dpm_force_performance_level": "manual"}), ("power-limit", {"hwmon/hwmon3/power1_cap": 10**8})],
)
def test_only_the_card_that_is_set_unlike_its_peers_is_warned_of(node, runner, check, changed):
    gpus, limits = (
        node.amd(3),
        dict.fromkeys(("hwmon/hwmon3/power1_cap", "hwmon/hwmon3/power1_cap_default"), 75 * 10**7),
    )
    for gpu in gpus:
        gpu.set(power_dpm_force_performance_level="auto", **limits)
    gpus[1].set(**changed)
    (warning,) = runner.job().tool(RUN).annotations("warning")
    assert "GPU 1:" in warning
    assert f"(check {check})" in warning


def test_a_refused_sensor_is_no_reset_on_a_card_that_reports_no_activity(tmp_path):
    def refuse(_):
        raise PermissionError(errno.EPERM, "refused")

    assert Card("0000:1b:00.0", str(tmp_path)).take(refuse).fault is None
