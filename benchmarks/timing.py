"""Times commands on a simulated node, in turns, so that each ratio comes from one run."""

import json
import statistics
import sys
from typing import NamedTuple

from tests.sim import CHECKOUT

# As pip's script does, from a checkout.
ENTRY = f"import sys; sys.path.append({str(CHECKOUT)!r}); from ci_gpu.cli import main; main()"


class Figure(NamedTuple):
    seconds: float
    cpu: float
    megabytes: float


def install(node):
    node.files.write("/sim/bin/gpu-hygiene", f"#!{sys.executable}\n{ENTRY}\n", 0o755)


def once(parent, command, expect=0, prelude=":", **how):
    stopwatch = f"{sys.executable} -IS {CHECKOUT}/benchmarks/stopwatch.py $OUT/figure"
    step = parent.step(f"{prelude}; exec {stopwatch} {command}", limit=900, **how)
    assert step.code == expect, f"{command} exited {step.code}:\n{step.log[-2000:]}"
    return Figure(*json.loads((step.out / "figure").read_text()))


def race(runner, commands, rounds=7, before=lambda: None, **how):
    """The median figures of each named command, each run as a new job's step. The first round only warms up."""
    figures = {name: [] for name in commands}
    for _ in range(rounds + 1):
        for name, command in commands.items():
            before()
            job = runner.job()
            figures[name].append(once(job, command, **how))
            job.exit()
    return {name: Figure(*map(statistics.median, zip(*found[1:]))) for name, found in figures.items()}


def show(title, figures, against=None):
    print(f"\n{title}")
    for name, figure in figures.items():
        ratio = f"{figures[against].seconds / figure.seconds:6.2f}x" if against in figures and name != against else ""
        print(f"  {name:34} {1000 * figure.seconds:9.1f} ms {figure.megabytes:5.0f} MB {ratio}", flush=True)
