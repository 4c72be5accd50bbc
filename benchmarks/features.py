"""Times what can be added to a check, and the verdict on a node that is not fit."""

import struct
import sys

from benchmarks.scenarios import RUN, leave, stage, wheels
from benchmarks.timing import once, race, show
from tests.sim import CHECKOUT, ROOT
from tests.sim.cuda import Cuda, why_no_cuda
from tests.sim.fleet import fleet as start_fleet
from tests.sim.nvidia import DRIVER_NOT_LOADED, GPU_IS_LOST, HANG

PENDING_REMAP = struct.pack("4I", 0, 1, 1, 0)
FEATURES = {
    "probe off": {"probe": "off"},
    "by default": {},
    "probe full": {"probe": "full"},
    "claim 2": {"claim": "2"},
    "expect": {"expect": "driver>=570"},
    "reset, and nothing to": {"reset": "true"},
    "dump, and nothing to": {"dump": "/tmp/dumps"},
}


def _add_cuda(node):
    """Without the stand-in, the probe would do nothing, and its times would mean nothing."""
    if reason := why_no_cuda():
        sys.exit(reason)
    Cuda(node)


def _switches(options):
    return " ".join(f"--{name}" if value == "true" else f"'--{name}={value}'" for name, value in options.items())


def _through_each_interface(node, runner, options):
    """Gives a command line for each."""
    inputs = " ".join(f"'INPUT_{name.upper()}={value}'" for name, value in options.items())
    call = f"import sys; sys.path.append({str(CHECKOUT)!r}); import ci_gpu; sys.exit(not ci_gpu.run(**{options!r}).ok)"
    node.files.write("/sim/api.py", call)
    runner.listener.tool(f"hook install --runner-dir {runner.folder} {_switches(options)}")
    return {
        "command": f"gpu-hygiene run {_switches(options)}",
        "API": f"{sys.executable} /sim/api.py",
        "action": f"env GITHUB_ACTION_PATH={CHECKOUT} {inputs} sh {CHECKOUT}/action/start.sh",
        "hook": f"bash -e {runner.folder}/gpu-hygiene/job-started.sh",
    }


def features(baselines):
    """Each feature through each interface, on a small and on a large node."""
    with wheels() as (folder, env):
        for count, bystanders in ((2, 0), (16, 2000)):
            with stage(gpus=count, bystanders=bystanders, share=[folder]) as (node, _, runner):
                _add_cuda(node)
                for name, options in FEATURES.items():
                    figures = race(runner, _through_each_interface(node, runner, options), 5, env=env)
                    show(f"{name}; {count} GPUs, {bystanders} bystanders", figures)


def more_features(baselines):
    """What only some runs do, as the command and on a fleet."""
    for count in (2, 16):
        with stage(gpus=count, bystanders=0) as (node, gpus, runner):
            _add_cuda(node)
            figures = race(
                runner, {"probe deep": f"{RUN} --probe deep", "after a job": "gpu-hygiene clean --after-job"}, 3
            )
            commands = {"leftovers": RUN, "leftovers, dump": f"{RUN} --dump $OUT/dumps"}
            figures |= race(runner, commands, 3, lambda: leave(runner, gpus))
            show(f"{count} GPUs", figures | race(runner, {"history": "gpu-hygiene history"}, 3))
    for count in (2, 16):
        with stage(bystanders=0) as (node, _, runner):
            start_fleet(node, {f"gpu{n:02}": "" for n in range(count)})
            hosts = f"'gpu[00-{count - 1:02}]'"
            commands = {
                "probe off": f"gpu-hygiene preflight {hosts} --probe off",
                "by default": f"gpu-hygiene preflight {hosts}",
                "expect": f"gpu-hygiene preflight {hosts} --expect gpus=8",
                "history": f"gpu-hygiene history {hosts}",
            }
            show(f"{count} hosts", race(runner, commands, 3))


def unfit(baselines):
    """The time to a verdict with default settings, for each reason. The goal is 16 s."""
    harms = {
        "busy: a person's work": lambda node, gpus: node.login().start("python3 thesis.py").use(gpus[0]),
        "stranded: no owner": lambda node, gpus: gpus[0].leak(),
        "stranded: a stuck leftover": lambda node, gpus: node.runner("old").leftover(gpus[0]).wedge(),
        "stranded, beside a lost GPU": lambda node, gpus: (gpus[0].leak(), gpus[1].fail(GPU_IS_LOST)),
        "hardware: a pending remap": lambda node, gpus: gpus[0].answer("DeviceGetRemappedRows", PENDING_REMAP),
        "driver: not loaded": lambda node, gpus: node.driver.fail(DRIVER_NOT_LOADED),
        "driver: hung": lambda node, gpus: node.driver.fail(HANG),
    }
    figures = {}
    for name, harm in harms.items():
        with stage() as (node, gpus, _):
            harm(node, gpus)
            figures[name] = once(node.runner("new", uid=ROOT).job(), RUN, expect=1)
    show("nvidia, not fit", figures)


SCENARIOS = {each.__name__: each for each in (features, more_features, unfit)}
