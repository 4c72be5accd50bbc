"""Times every feature through every interface, on simulated nodes. Needs root: `python -m benchmarks [SCENARIO...]`."""

import argparse
import compileall
import os
import resource

from benchmarks import features, scenarios
from tests.sim import CHECKOUT, why_unavailable

SCENARIOS = scenarios.SCENARIOS | features.SCENARIOS
parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("scenarios", nargs="*", help=f"of: {', '.join(SCENARIOS)}; by default all")
parser.add_argument("--cleanup", type=os.path.abspath, help="a bash script that cleans AMD GPUs, to race")
parser.add_argument("--launcher", type=os.path.abspath, help="a bash script that takes WORLD_SIZE COMMAND, to race")
arguments = parser.parse_args()
if problem := why_unavailable() or next((f"no scenario {n}" for n in arguments.scenarios if n not in SCENARIOS), None):
    parser.error(problem)

compileall.compile_dir(CHECKOUT / "ci_gpu", quiet=1)  # as pip does; the node cannot write there
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
for name in arguments.scenarios or SCENARIOS:
    SCENARIOS[name](arguments)
