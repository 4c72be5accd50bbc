"""--dump, with real Python processes and the real py-spy."""

import importlib.util
import os
import re
import signal
import stat
import struct
import sys

import pytest

from tests.e2e.checks import FOREVER, alerts, assert_fit
from tests.sim import CHECKOUT, CI, ROOT, fuse, until
from tests.sim.fleet import fleet, why_no_fleet
from tests.sim.fuse import blocking, why_no_fuse
from tests.sim.nvidia import HANG

PY_SPY = f"{os.path.dirname(sys.executable)}/py-spy"
needs_py_spy = pytest.mark.skipif(not os.path.exists(PY_SPY), reason="py-spy is not installed")
needs_fuse = pytest.mark.skipif(bool(why_no_fuse()), reason=str(why_no_fuse()))

DUMP = "--dump $OUT/dumps"
HASTY = "--term-grace 0.1 --kill-wait 0.2 --release-timeout 0.2"
SECRET = "opensesame"
# A rank is ready once it has made its file and sleeps.
WAITER = """
import os, sys, threading
def {name}_waits(password):
    threading.Thread(target=threading.Event().wait, name=password, daemon=True).start()
    open(os.environ["OUT"] + "/ready" + os.environ.get("RANK", ""), "w").write(str(os.getpid()))
    threading.Event().wait()
{name}_waits(sys.argv[-1])
"""
TRAINER = """
import os, time, torch, torch.distributed as dist
def ready():
    open(os.environ["OUT"] + "/ready" + os.environ["RANK"], "w").write(str(os.getpid()))
def load_batch():
    ready()
    time.sleep(1000)
dist.init_process_group("gloo")
batch = torch.ones(1)
dist.all_reduce(batch)
load_batch() if dist.get_rank() == 1 else ready()
dist.all_reduce(batch)
"""


def files(step):
    return {file.name: file.read_text() for file in step.out.glob("dumps/*/*")}


def ready(node, step, rank=""):
    """Gives the PID of a script's process once that sleeps."""
    file = step.out / f"ready{rank}"
    until(lambda: file.exists() and file.read_text(), f"rank {rank} to be ready", limit=120)
    wchan = node.proc / file.read_text().strip() / "wchan"
    until(lambda: re.search("futex|sleep", wchan.read_text()), f"rank {rank} to sleep")
    return int(file.read_text())


def python_leftover(node, runner, project):
    """Leaves a Python process whose folder, package and function are named after its repository."""
    job = runner.job(repository=f"octo/{project}")
    for name, text in {"__init__": "", "core": WAITER.format(name=project)}.items():
        node.files.write(f"{job.children_cwd}/{project}/{name}.py", text)
    node.files.write(f"{job.children_cwd}/serve.py", f"import {project}.core")
    step = job.begin(f"exec {sys.executable} serve.py --key {SECRET}", env={"HF_TOKEN": SECRET, "RANK": 3})
    pid = ready(node, step, 3)
    job.exit()
    return step.process, f"rank-3-pid-{pid}.txt"


def leftover_rank(runner, gpu, rank):
    job = runner.job()
    left = job.start(f"python3 train.py --key {SECRET}", env={"RANK": rank, "HF_TOKEN": SECRET}).use(gpu, 2048)
    job.exit()
    return left


def replace_py_spy(node, script):
    """An empty script takes it away."""
    node.files.write("/sim/py-spy", f"#!/bin/sh\n{script}\n", 0o755 if script else 0o644)
    node.init.bind("/sim/py-spy", PY_SPY)


def test_a_dump_has_each_ended_process_with_its_gpu_and_threads(gpus, runner):
    if hasattr(gpus[0], "answer"):
        gpus[0].answer("DeviceGetUtilizationRates", struct.pack("2I", 97, 5))
    else:
        gpus[0].set(gpu_busy_percent=97)
    left = leftover_rank(runner, gpus[0], 5)
    thread = left.thread()[0]
    job = runner.job()
    live = job.start("python3 wanted.py").use(gpus[1], 100)
    step = job.tool(f"run {DUMP}")
    assert_fit(step, "cleaned")
    name = f"rank-5-pid-{left.pid}.txt"
    assert (set(files(step)), left.alive, live.alive) == ({"summary.txt", name}, False, True)
    for words in ("rank: 5", "python3 train.py --key\n", "has 2.0 GiB", "is 97%", str(thread), "state S, waiting in"):
        assert words in files(step)[name]
    assert "Wrote a dump of 1 process to /sim/steps/" in step.annotations("notice")[0]
    assert SECRET not in step.written


def test_nothing_is_written_or_imported_without_need(gpu, runner):
    idle = runner.job()
    steps = [idle.tool(f"run {DUMP}")]
    idle.exit()
    runner.leftover(gpu)
    job = runner.job()
    steps += [job.tool(f"run --dry-run {DUMP}"), job.tool(f"status {DUMP}"), job.tool(f"launch {DUMP} 2 true")]
    assert [(list(step.out.iterdir()), "dump" in step.log) for step in steps] == [([], False)] * 4
    for command in ("run", "launch 1 false"):
        imports = job.tool(command, env={"PYTHONPROFILEIMPORTTIME": "1"}).log
        assert ("ci_gpu.host" in imports, "ci_gpu.dump" in imports) == (True, False)


@needs_py_spy
@pytest.mark.parametrize(
    ("project", "options", "frame"),
    [
        ("trainer", "", "trainer_waits (trainer/core.py:6)"),
        ("moonshot", "", "hidden (hidden:6)"),
        ("moonshot", "--full-details", "/moonshot/moonshot/moonshot/core.py:6)"),
    ],
)
def test_python_stacks_have_no_value_and_name_no_other_repository(node, gpu, runner, project, options, frame):
    left, name = python_leftover(node, runner, project)
    step = runner.job().tool(f"clean --leftover serve.py {DUMP} {options}")
    assert not left.alive
    assert frame in files(step)[name]
    assert "threading.py:" in files(step)[name]
    assert (SECRET in step.written, "moonshot" in step.written) == (False, bool(options))


@needs_py_spy
def test_py_spy_is_never_asked_to_stop_a_process_nor_quoted(node, gpu, runner):
    _, name = python_leftover(node, runner, "trainer")
    replace_py_spy(node, f'echo "$@" $HF_TOKEN >/tmp/asked; echo {SECRET}; echo {SECRET} >&2; exit 1')
    step = runner.job().tool(f"clean --leftover serve.py {DUMP}", env={"HF_TOKEN": "x"})
    assert re.fullmatch(r"dump --nonblocking --json --pid \d+\n", node.files("/tmp/asked").read_text())
    assert "py-spy could not read it" in files(step)[name]
    assert SECRET not in step.written


@needs_py_spy
@pytest.mark.parametrize(("uid", "options", "is_run"), [(CI, "", True), (ROOT, "", False), (CI, "--sudo", False)])
def test_root_runs_no_py_spy_from_a_jobs_path(node, gpu, sudoers, uid, options, is_run):
    sudoers("Defaults !secure_path\nci ALL=(ALL) NOPASSWD: ALL")
    runner = node.runner(uid=uid)
    left, _ = python_leftover(node, runner, "trainer")
    replace_py_spy(node, "")
    node.files.write("/home/ci/bin/py-spy", "#!/bin/sh\ntouch /tmp/ran\n", 0o755)
    step = runner.job().step(f"PATH=/home/ci/bin:$PATH gpu-hygiene clean --leftover serve.py {DUMP} {options}")
    assert (node.files("/tmp/ran").exists(), "install py-spy" in step.log, left.alive) == (is_run, not is_run, False)


@needs_py_spy
def test_sudo_reads_as_root_and_writes_as_the_user(node, gpu, runner, sudoers):
    _, name = python_leftover(node, runner, "trainer")
    step = runner.job().tool(f"clean --sudo --leftover serve.py {DUMP}")
    assert "trainer_waits" in files(step)[name]
    assert bool(re.search(r"futex\w*\+0x", files(step)[name])) == os.path.exists("/proc/self/stack")
    assert {file.stat().st_uid for file in step.out.rglob("*")} == {CI}


@needs_py_spy
@needs_fuse
def test_what_hangs_only_leaves_gaps(node, gpu, runner):
    left, name = python_leftover(node, runner, "trainer")
    wedged, unreadable = runner.leftover(gpu, 100).wedge(), runner.leftover(gpu, 100)
    replace_py_spy(node, "exec sleep 7777")
    gpu.fail(HANG, "DeviceGetUtilizationRates")
    with blocking(unreadable, f"task/{unreadable.pid}/stack"):
        step = runner.job().tool(f"clean --leftover serve.py {DUMP} {HASTY}")
    assert (step.code, left.alive, unreadable.alive) == (0, False, False)
    assert "could not be read in time" in files(step)[name]
    assert "state S, waiting in" in files(step)[f"pid-{unreadable.pid}.txt"]
    assert re.search(r"(?s)utilisation is unknown.*state D, waiting in \w+", files(step)[f"pid-{wedged.pid}.txt"])
    until(lambda: not any("7777" in line for line in node.command_lines()), "py-spy to be ended")


@pytest.mark.parametrize(
    ("folder", "cause"),
    [("/usr/dumps", "Read-only file system"), ("/var/tmp", "No space left"), ("/dev/null", "Not a")],
)
def test_a_folder_that_takes_no_dump_does_not_stop_the_cleaning(node, gpu, runner, folder, cause):
    node.limit_space("/var/tmp", "4k")
    left = leftover_rank(runner, gpu, 0)
    step = runner.job().tool(f"run --dump {folder}")
    assert (step.code, step.outputs["status"], left.alive) == (0, "cleaned", False)
    assert re.search(f"{cause}.* Rank 0 is in state S", step.annotations("warning")[0])


@needs_fuse
def test_a_dead_mount_does_not_stop_the_cleaning(node, gpu, runner):
    left = runner.leftover(gpu)
    with open("/dev/fuse", "rb+", 0) as unserved:
        fuse._cover(node.init, "/var/tmp", unserved.fileno(), stat.S_IFDIR | 0o777)
        step = runner.job().tool("run --dump /var/tmp/dumps")
    assert (step.code, left.alive, "took too long" in alerts(step)) == (0, False, True)


def test_a_failed_fork_stops_neither_the_cleaning_nor_the_ranks(node, gpu, runner):
    script = """
import os, sys
from ci_gpu.cli import main
def fork(real=os.fork):
    if "ci_gpu/dump/" in sys._getframe(2).f_code.co_filename:
        raise BlockingIOError(11, "no more processes")
    return real()
os.fork = fork
main()
"""
    node.files.write("/sim/no_fork.py", script)
    left, job = runner.leftover(gpu), runner.job()
    for command, code in ((f"run {DUMP}", 0), (f"launch --timeout 0.1 {DUMP} 1 sleep 100", 124)):
        step = job.step(f"PYTHONPATH={CHECKOUT} {sys.executable} /sim/no_fork.py {command}")
        assert (step.code, left.alive, "no more processes" in alerts(step)) == (code, False, True)


def test_a_containers_processes_are_dumped_before_its_engine_stops_it(node, gpu, docker):
    runner = node.runner(uid=ROOT)
    old = runner.job()
    box = docker.run(old, "left", f"--label {runner.label} -e RANK=2", gpu=gpu, mib=1024)
    pid = box.facts["State"]["Pid"]
    old.exit()
    step = runner.job().tool(f"run {DUMP} --term-grace 0.1")
    assert (step.code, docker.running()) == (0, set())
    assert re.search(r"(?s)container: \w{12}.*has 1.0 GiB.*state S", files(step)[f"rank-2-pid-{pid}.txt"])


@needs_py_spy
def test_a_container_that_a_job_starts_anew_during_the_dump_is_spared(node, gpu, docker):
    runner, neighbour = node.runner(uid=ROOT), node.runner("runner-b", uid=ROOT)
    old = runner.job()
    docker.run(old, "cache", "-v $GITHUB_WORKSPACE:/src", gpu=gpu)
    old.exit()
    python_leftover(node, runner, "trainer")
    replace_py_spy(node, "touch /tmp/asked; until [ -e /tmp/go ]; do sleep 0.01; done")
    job = runner.job()
    assert "Would end container cache" in job.tool("clean --dry-run").log
    step = job.begin(f"exec gpu-hygiene clean --leftover serve.py {DUMP}")
    until(node.files("/tmp/asked").exists, "the dump to begin")
    step.process.signal(signal.SIGSTOP)  # or the dump's time could run out before a slow engine is done
    docker("restart -t 0 cache", neighbour.job())
    step.process.signal(signal.SIGCONT)
    node.files.write("/tmp/go", "")
    assert (step.wait().code, docker.running()) == (0, {"cache"})


@pytest.mark.skipif(bool(why_no_fleet()), reason=str(why_no_fleet()))
def test_a_fleet_is_cleaned_without_a_dump(node, gpu, runner):
    fleet(node, {"gpu01": ""})
    left = runner.leftover(gpu)
    step = runner.job().tool(f"clean gpu01 {DUMP}")
    assert ("--dump is for this host only" in alerts(step), left.alive, files(step)) == (True, False, {})


def test_a_state_d_warning_names_the_wait_channel_without_the_option(node, gpu, runner):
    left = runner.leftover(gpu).wedge()
    channel = (node.proc / str(left.pid) / "wchan").read_text()
    assert f"(state D), waiting in {channel}," in alerts(runner.job().tool(f"clean {HASTY}"))


@needs_py_spy
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")
def test_the_hung_rank_of_a_real_gloo_job_is_found_when_it_is_cancelled(node, runner):
    node.files.write("/sim/train.py", TRAINER)
    command = f"exec gpu-hygiene launch {DUMP} 3 {sys.executable} /sim/train.py --key {SECRET}"
    step = runner.job().begin(command, env={"GLOO_SOCKET_IFNAME": "lo"})
    pids = [ready(node, step, rank) for rank in range(3)]
    step.process.signal(signal.SIGINT)
    assert step.wait().code == 130
    [finding] = step.annotations("notice")
    assert "Rank 1 differs, and is in load_batch (train.py:7)" in finding
    assert "Ranks 0, 2 are in all_reduce (torch/distributed/" in finding
    assert f"rank 1 (DIFFERS), as in rank-1-pid-{pids[1]}.txt\n    load_batch" in files(step)["summary.txt"]
    assert SECRET not in step.written


def test_launch_dumps_on_its_timeout(node):
    step = node.login().tool(f"launch --timeout 0.3 {DUMP} 2 sleep 100")
    assert (step.code, len(files(step))) == (124, 3)
    assert "Ranks 0-1 are in state S, waiting in" in step.log


def test_launch_dumps_the_rest_when_a_rank_fails(node, gpu):
    fails = "until [ -s $OUT/ready0 ] && [ -e $OUT/go ]; do sleep 0.01; done; exit 7"
    holds = f"exec 3<{gpu.file}; echo $$ >$OUT/ready0; exec sleep 100"
    step = node.login().begin(f"exec gpu-hygiene launch {DUMP} 2 sh -c 'if [ $RANK = 1 ]; then {fails}; fi; {holds}'")
    pid = ready(node, step, 0)
    gpu.leak(3072, pid=pid)
    (step.out / "go").touch()
    assert step.wait().code == 7
    assert "GPU 0: this process has 3.0 GiB" in files(step)[f"rank-0-pid-{pid}.txt"]
    assert "Rank 1 exited 7" in step.log


@needs_py_spy
def test_a_second_signal_cuts_the_dump_short(node):
    node.files.write("/sim/wait.py", WAITER.format(name="rank"))
    replace_py_spy(node, "touch /tmp/asked; exec sleep 7777")
    step = node.login().begin(f"exec gpu-hygiene launch --grace {FOREVER} {DUMP} 1 {sys.executable} /sim/wait.py")
    ready(node, step, 0)
    step.process.signal(signal.SIGINT)
    until(node.files("/tmp/asked").exists, "the dump to begin")
    step.process.signal(signal.SIGTERM)
    assert (step.wait().code, "had to be stopped first" in step.log, files(step)) == (130, True, {})
    until(lambda: not any(re.search("7777|wait.py", line) for line in node.command_lines()), "all to be ended")
