"""What the hooks learn from GitHub's real runner: its own environment, and a workflow's mask."""

from tests.real.support import break_hardware
from tests.sim import CI
from tests.sim.workflow import shell

CUDA = "CUDA_VISIBLE_DEVICES"


def test_the_hook_calls_the_environments_hook_and_keeps_to_the_workflows_mask(node, new_runner):
    break_hardware(node.nvidia(3)[2])
    node.files.write("/home/ci/site.sh", "echo site-hook-ran")
    runner = new_runner("runner-a")
    assert node.login(CI).tool(f"hook install --runner-dir {runner.folder} --min-gpus 1").code == 0
    runner.start(ACTIONS_RUNNER_HOOK_JOB_STARTED="/home/ci/site.sh")

    for mask, expected, warns in (("2,1", "1", False), ("${{ format('{0},2', 1) }}", "1,2", True)):
        job = runner.run(shell(f'printf %s "${CUDA}" >"$OUT/mask"'), env={CUDA: mask})
        assert (job.conclusion, (job.out / "mask").read_text()) == ("succeeded", expected)
        assert ("site-hook-ran" in job.log, "exported no mask" in job.log) == (True, warns)
    assert "has loaded" in node.login(CI).tool(f"hook status --runner-dir {runner.folder}").log
