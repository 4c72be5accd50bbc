"""The demo script with the real tool, as an unprivileged user on the simulated node."""

import shlex
import shutil
import sys

from tests.action.support import ROOT
from tests.sim import ALICE


def test_anyone_can_run_the_demo_script_from_a_read_only_checkout(node, wheels):
    shutil.copytree(wheels, node.files("/sim/wheels")).chmod(0o755)
    offline_pip = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/sim/wheels", "PIP_CONFIG_FILE": "/dev/null"}
    demo = shlex.quote(str(ROOT / "scripts/demo"))
    step = node.login(ALICE).step(f"TMPDIR=$OUT {demo}", env={**offline_pip, "PYTHON": sys.executable})
    assert step.code == 0
    assert "CLEANED" in step.log
    assert list(step.out.iterdir()) == []
