"""Each function times one feature on nodes of its own. `baselines` has the paths of the scripts to race, if given."""

import contextlib
import importlib.util
import os
import resource
import shutil
import subprocess
import sys
import tempfile

from benchmarks.timing import ENTRY, Figure, install, once, race, show
from ci_gpu.vendors import check_names
from tests.sim import CHECKOUT, CI, Node
from tests.sim.fleet import fleet as start_fleet

LOCK = CHECKOUT / "action/requirements.txt"
RUN = "gpu-hygiene run --junit $OUT/junit.xml"
NO_HEALTH = f"--skip-check {','.join(check_names())}"


@contextlib.contextmanager
def stage(vendor="nvidia", gpus=8, bystanders=500, share=()):
    with Node(share=[path for path in share if path]) as node:
        install(node)
        found = getattr(node, vendor)(gpus)
        for gpu in found:
            gpu.be_healthy()
        crowd(node.init, bystanders, " ".join(f"{n}</dev/null" for n in range(3, 20)), uid=CI)
        yield node, found, node.runner()


def crowd(parent, count, redirections="", setup=":", **how):
    """So many idle processes, which outlive the step that starts them."""
    script = f"{setup}; for n in $(seq {count}); do sleep 9999 {redirections} & done"
    assert parent.step(f"bash -c '{script}'", **how).code == 0


def leave(runner, gpus, stubborn=False):
    for gpu in gpus:
        leftover = runner.leftover(gpu)
        if stubborn:
            leftover.ignore_term()


def pipeline(baselines):
    """`run` with 8 GPUs and 500 bystanders."""
    for vendor in ("amd", "nvidia"):
        script = baselines.cleanup if vendor == "amd" else None
        with stage(vendor, share=[script]) as (_, gpus, runner):
            commands = {"run": RUN, **({"baseline": f"bash {script}"} if script else {})}
            show(
                f"{vendor}, clean node", race(runner, {**commands, "run, no health": f"{RUN} {NO_HEALTH}"}), "baseline"
            )
            for title, stubborn in (("8 leftovers", False), ("8 leftovers that ignore SIGTERM", True)):
                figures = race(runner, commands, 3, lambda: leave(runner, gpus, stubborn))  # noqa: B023
                show(f"{vendor}, {title}", figures, "baseline")


def monitors(baselines):
    """Beside the tools that only look."""
    others = {"nvitop -1": "nvitop -1", "gpustat": "gpustat"}
    commands = {n: f"{sys.executable} -m {c}" for n, c in others.items() if importlib.util.find_spec(c.split()[0])}
    ours = {"run": RUN, "status": "gpu-hygiene status", "preflight": "gpu-hygiene preflight"}
    for count in (0, 500):
        with stage(bystanders=count) as (_, _, runner):
            show(f"nvidia, clean node, {count} bystanders", race(runner, {**ours, **commands}, 31), "nvitop -1")


@contextlib.contextmanager
def wheels():
    """Gives a folder with the action's dependencies, and the variables that have its pip use them."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        download = ["download", "--quiet", "--dest", folder, "--requirement", LOCK]
        subprocess.run([sys.executable, "-m", "pip", *download], check=True, capture_output=True)
        yield folder, {"INPUT_PYTHON": sys.executable, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": folder}


def interfaces(baselines):
    """The action and the hooks, beside the command."""
    with wheels() as (folder, env):
        release = f"{folder}/release"
        for part in ("action", "ci_gpu"):
            shutil.copytree(CHECKOUT / part, f"{release}/{part}", ignore=shutil.ignore_patterns("__pycache__"))
        vendor = [f"{release}/action/vendor/{os.uname().machine}", "--no-index", "--find-links", folder]
        subprocess.run([sys.executable, "-m", "action.install", *vendor], check=True, cwd=CHECKOUT)
        with stage(share=[folder]) as (node, _, runner):
            action = "env GITHUB_ACTION_PATH={0} sh {0}/action/start.sh".format
            runner.listener.tool(f"hook install --runner-dir {runner.folder} --junit /tmp/j.xml --json /tmp/r.json")
            hooks = {
                f"hook, job {when}": f"bash -e {runner.folder}/gpu-hygiene/job-{when}.sh"
                for when in ("started", "completed")
            }
            warm = {"command": f"{RUN} --json $OUT/r.json", "action, warm": action(CHECKOUT), **hooks}
            show("nvidia, clean node", race(runner, warm, 15, env=env))

            def forget():
                for cache in (*node.files(f"{runner.work}/_tool").iterdir(), node.files("/tmp/venv")):
                    shutil.rmtree(cache, ignore_errors=True)

            by_hand = f"{sys.executable} -m venv /tmp/venv && /tmp/venv/bin/pip install -qr {LOCK}"
            cold = {"action, cold": action(CHECKOUT), "action, cold, bundled": action(release)}
            figures = race(runner, {**cold, "venv and pip": f"sh -c '{by_hand}'"}, 3, forget, env=env)
            show("first use on a runner, with wheels on a local disk", figures, "venv and pip")


def scale(baselines):
    """A tenth of each size, then the whole, under a limit of 1,024 open files."""
    how = {"prelude": "ulimit -Sn 1024"}
    most = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1] - 100, 100_000)
    figures = {}
    for count in (500, 5000):
        with stage(bystanders=count) as (_, _, runner):
            figures |= race(runner, {f"{count} processes": RUN}, 3, **how)
    for count in (100, 1000):
        with stage(bystanders=0) as (_, gpus, runner):

            def litter():
                job = runner.job()
                crowd(job, count, f"<{gpus[0].file}")  # noqa: B023
                job.exit()

            figures |= race(runner, {f"{count} leftovers": f"{RUN} --json $OUT/r.json"}, 3, litter, **how)
    for count in (most // 10, most):
        with stage(bystanders=0) as (node, _, runner):
            code = f"import os, time; [os.dup(0) for _ in range({count})]; os.fork() or time.sleep(9999)"
            node.init.step(f"ulimit -n {count + 50}; {sys.executable} -c '{code}'", uid=CI)
            figures |= race(runner, {f"{count} descriptors": RUN}, 3, **how)
    for vendor in ("nvidia", "amd"):
        for count in (8, 64):
            with stage(vendor, count, bystanders=0) as (_, gpus, runner):
                figures |= race(
                    runner, {f"{count} {vendor} GPUs, all with leftovers": RUN}, 3, lambda: leave(runner, gpus), **how
                )
    show("growth", figures)


def fleet(baselines):
    """All hosts share this machine's cores, so the caller's own figures are what tell."""
    own = "import os, resource as r; end = os._exit; os._exit = lambda code: "
    own += "(print('used', *r.getrusage(0)[:3], flush=True), end(code)); "
    figures = {}
    for count in (20, 200):
        with stage(bystanders=0) as (node, _, runner):
            start_fleet(node, {f"gpu{n:03}": "" for n in range(count)})
            node.files.write("/sim/caller.py", own + ENTRY)
            command = (
                f"{sys.executable} /sim/caller.py preflight 'gpu[000-{count - 1:03}]' --junit $OUT/j.xml --fanout 16"
            )
            figures[f"{count} hosts, in all"] = once(runner.job(), command)
            user, system, kilobytes = map(float, node.steps[-1].log.rpartition("used")[2].split())
            figures[f"{count} hosts, the caller's CPU"] = Figure(user + system, 0, kilobytes * 1024 / 1e6)
    show("preflight over ssh, 8 GPUs a host", figures)


def launch(baselines):
    """Start-up, and the time from one rank's failure to another's SIGTERM."""
    rank = """import os, signal, time
if os.environ["RANK"] == "1":
    time.sleep(0.2)
    os.write(1, b"failed %f\\n" % time.time())
    os._exit(1)
signal.signal(15, lambda *_: (os.write(1, b"told %f\\n" % time.time()), os._exit(0)))
time.sleep(1)
"""
    with stage(share=[baselines.launcher]) as (node, _, runner):
        node.files.write("/sim/rank.py", rank)
        launchers = {
            "launch": "gpu-hygiene launch",
            **({"baseline": f"bash {baselines.launcher}"} if baselines.launcher else {}),
        }
        show(
            "8 ranks of `true`", race(runner, {name: f"{each} 8 true" for name, each in launchers.items()}), "baseline"
        )
        delays = []
        for _ in range(15):
            log = runner.listener.tool(f"launch 2 {sys.executable} -IS /sim/rank.py").log
            times = dict(line.split() for line in log.splitlines() if line.startswith(("failed", "told")))
            delays.append(1000 * (float(times["told"]) - float(times["failed"])))
        print(f"  a failure reaches the other rank in {sorted(delays)[7]:.1f} ms, at worst {max(delays):.1f} ms")


def burn(baselines):
    print(flush=True)
    subprocess.run([sys.executable, "-W", "ignore", "-m", "benchmarks.burn"], cwd=CHECKOUT, check=True)


def history(baselines):
    print(flush=True)
    subprocess.run([sys.executable, "-m", "benchmarks.history"], cwd=CHECKOUT, check=True)


SCENARIOS = {each.__name__: each for each in (pipeline, monitors, interfaces, scale, fleet, launch, burn, history)}
