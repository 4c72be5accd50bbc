"""`claim:` in the action and `--claim` in a hook, on GitHub's real runner."""

from tests.claims.support import CUDA, waiters
from tests.sim import CI, until
from tests.sim.stand_in import JOB_PATIENCE, StandIn
from tests.sim.workflow import hygiene, shell

SAVE_MASK = shell(f'printf %s "${CUDA}" >"$OUT/mask"')


def test_the_action_waits_for_a_hooks_claim_which_ends_with_its_job(node, new_runner):
    gpus, pause = node.nvidia(2), StandIn(node)
    hooked, runner = new_runner("runner-a"), new_runner("runner-b").start()
    assert node.login(CI).tool(f"hook install --claim 1 --runner-dir {hooked.folder}").code == 0
    first = hooked.start().begin(SAVE_MASK, shell(f"exec {pause}"))
    assert pause.process.alive
    assert (first.out / "mask").read_text() == gpus[0].uuid

    second = runner.begin(hygiene(claim=1), hygiene(claim=2), SAVE_MASK)
    until(lambda: waiters(node), "a waiter", JOB_PATIENCE)
    assert not (second.out / "mask").exists()
    hooked.cancel()

    assert runner.wait().conclusion == "succeeded"
    both = ",".join(gpu.uuid for gpu in gpus)
    assert [second.step(n)["outputs"]["visible-devices"] for n in (0, 1)] == [gpus[1].uuid, both]
    assert (second.out / "mask").read_text() == both
