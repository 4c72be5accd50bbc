"""Runners that are given one --metrics path."""

import pytest

from tests.e2e.checks import NO_WAIT, alerts
from tests.sim import ALICE, ROOT

RUN = f"run {NO_WAIT} --metrics /srv/prom/gpu.prom"


@pytest.mark.parametrize("mode", [0o777, 0o1777], ids=["plain folder", "sticky folder"])
def test_a_fault_outlives_another_users_healthy_run_and_clears_with_its_gpu(node, mode):
    gpus, folder = node.nvidia(2), node.files.folder("/srv/prom", mode)
    sick = node.runner("a", uid=ROOT, env={"CUDA_VISIBLE_DEVICES": "0"}).job()
    healthy = node.runner("b", uid=ALICE, env={"CUDA_VISIBLE_DEVICES": "1"}).job()
    gpus[0].leak(1000)
    assert [sick.tool(RUN).code, alerts(healthy.tool(RUN))] == [1, ""]
    page = (folder / "gpu.prom").read_text()
    assert [each in page for each in ('reason="stranded"', gpus[1].uuid, "hygiene_lasting_fault 1")] == [True] * 3
    healthy.tool(f"{RUN} --max-used-mib 2GiB", env={"CUDA_VISIBLE_DEVICES": "0"})
    page = (folder / "gpu.prom").read_text()
    assert [each in page for each in ('reason="stranded"', gpus[1].uuid, "hygiene_fit 1")] == [False, True, True]
    assert [file.name for file in folder.iterdir()] == ["gpu.prom"]


@pytest.mark.parametrize("link", ["ln -s", "ln"])
def test_another_users_link_is_not_written_through(node, gpu, runner, link):
    node.files.folder("/srv/prom", 0o1777)
    node.files.write("/srv/other", "kept", 0o666)
    assert node.login(ALICE).step(f"{link} /srv/other /srv/prom/gpu.prom").code == 0
    assert "Could not write the metrics" in alerts(runner.job().tool(RUN))
    assert node.files("/srv/other").read_text() == "kept"
