import signal
import sys

import pytest

from tests.e2e.checks import FOREVER, junit
from tests.sim import until
from tests.sim.node import CHECKOUT

# Each rank leaves a daemon that has called setsid, and one that ignores SIGTERM too.
LITTER = 'setsid sleep 7777 & (trap "" TERM; exec setsid sleep 7777) & sleep 0.1; touch $OUT/$RANK'
NAMES = "$RANK $LOCAL_RANK $DEVICE_ID $WORLD_SIZE $LOCAL_WORLD_SIZE $NODE_RANK $BACKEND $MASTER_ADDR"


@pytest.fixture
def shell(node):
    shell = node.login()
    shell.env["PD_RUN_TIMEOUT"] = "0.3"
    return shell


def is_tidy(shell):
    return shell.step("! grep -qsa '^sleep.777[7]' /proc/[0-9]*/cmdline").code == 0


@pytest.mark.parametrize(
    ("env", "lines"),
    [
        ({"CUDA_VISIBLE_DEVICES": "4, 6"}, ["0 0 4 3 3 0", "1 1 6 3 3 0", "2 0 4 3 3 0"]),
        ({"CUDA_VISIBLE_DEVICES": "GPU-a,GPU-b", "BACKEND": ""}, ["0 0 0 3 3 0", "1 1 1 3 3 0", "2 0 0 3 3 0"]),
        ({"NODE_RANK": "0", "LOCAL_WORLD_SIZE": "2", "MASTER_PORT": "29500"}, ["0 0 0 3 2 0", "1 1 1 3 2 0"]),
        ({"NODE_RANK": "1", "LOCAL_WORLD_SIZE": "2", "MASTER_PORT": "29500"}, ["2 0 0 3 2 1"]),
    ],
)
def test_each_ranks_variables(shell, env, lines):
    step = shell.tool(
        f"launch 3 sh -c 'echo {NAMES}$GPU_HYGIENE_GITHUB_TOKEN'", env={**env, "GPU_HYGIENE_GITHUB_TOKEN": "x"}
    )
    assert (step.code, sorted(step.log.splitlines())) == (0, [f"{line} gloo 127.0.0.1" for line in lines])


@pytest.mark.parametrize(
    ("vendor", "count", "env", "devices"),
    [
        ("nvidia", 8, {}, "0 1 2 3 4 5"),
        ("nvidia", 2, {}, "0 1 0 1 0 1"),
        ("nvidia", 3, {"HIP_VISIBLE_DEVICES": "1"}, "0 1 2 0 1 2"),
        ("nvidia", 2, {"CUDA_VISIBLE_DEVICES": ""}, "0 1 2 3 4 5"),
        ("nvidia", 4, {"CUDA_VISIBLE_DEVICES": "2-3,1,-1,0"}, "2 1 2 1 2 1"),
        ("amd", 3, {}, "0 1 2 0 1 2"),
        ("amd", 4, {"HIP_VISIBLE_DEVICES": "3,1"}, "3 1 3 1 3 1"),
        ("amd", 4, {"ROCR_VISIBLE_DEVICES": "2,3"}, "2 3 2 3 2 3"),
    ],
)
def test_ranks_share_the_gpus_that_are_there_and_keep_the_jobs_mask(node, shell, vendor, count, env, devices):
    getattr(node, vendor)(count)
    step = shell.tool("launch 6 sh -c 'echo $RANK $DEVICE_ID ${CUDA_VISIBLE_DEVICES-unset}'", env=env)
    mask = env.get("CUDA_VISIBLE_DEVICES", "unset")
    assert sorted(step.log.splitlines()) == [f"{n} {each} {mask}".strip() for n, each in enumerate(devices.split())]


def test_ranks_keep_to_the_gpus_of_a_privileged_container(node, shell):
    uuid = node.nvidia(3)[2].uuid
    step = shell.tool("launch 2 sh -c 'echo $LOCAL_RANK $CUDA_VISIBLE_DEVICES'", env={"NVIDIA_VISIBLE_DEVICES": uuid})
    assert step.log.splitlines() == [f"0 {uuid}"] * 2


def test_a_hung_driver_does_not_keep_the_ranks_from_starting(node, shell):
    node.nvidia(2)
    node.driver.wedge()
    step = shell.step("gpu-hygiene launch 3 printenv LOCAL_RANK | sort")
    assert (step.code, step.log.split()) == (0, ["0", "0", "1"])


def test_a_launch_inside_a_launch_is_a_group_of_its_own(shell):
    inner = "gpu-hygiene launch 3 sh -c 'echo $RANK $LOCAL_WORLD_SIZE $NODE_RANK $MASTER_ADDR; [ $MASTER_PORT != 1 ]'"
    env = {"NODE_RANK": "1", "LOCAL_WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.2", "MASTER_PORT": "1"}
    step = shell.tool(f"launch 2 {inner}", env=env)
    assert (step.code, sorted(step.log.splitlines())) == (0, [f"{rank} 3 0 127.0.0.1" for rank in range(3)])


def test_a_script_on_standard_input_is_refused_and_left_unread(shell):
    step = shell.step(
        "echo unread | { gpu-hygiene launch 2 python3 - || echo status $?; gpu-hygiene launch 1 cat; cat; }"
    )
    assert "standard input" in step.log
    assert step.log.splitlines()[-2:] == ["status 2", "unread"]


@pytest.mark.parametrize(
    ("then", "options", "code"),
    [
        (":", "", 0),
        ("[ $RANK = 1 ] && exit 7; sleep 7777", "", 7),
        ("[ $RANK = 1 ] && kill -SEGV $$; sleep 7777", "", 139),
        ("sleep 7777", "--timeout 0.5", 124),
    ],
)
def test_nothing_survives_any_exit(shell, then, options, code):
    step = shell.tool(f"launch 3 {options} --junit $OUT/junit.xml sh -c '{LITTER}; {then}'")
    assert (step.code, is_tidy(shell)) == (code, True)
    cases = list(junit(step).iter("testcase"))
    assert [case.get("name") for case in cases] == ["rank 0", "rank 1", "rank 2"]
    assert (cases[1].find("failure") is not None) == bool(code)


@pytest.mark.parametrize(
    ("numbers", "code"), [([signal.SIGINT], 130), ([signal.SIGTERM, signal.SIGHUP], 130), ([signal.SIGKILL], -9)]
)
def test_nothing_survives_the_launcher(shell, numbers, code):
    grace = 0.3 if numbers == [signal.SIGINT] else FOREVER
    step = shell.begin(f"exec gpu-hygiene launch --grace {grace} 2 sh -c '{LITTER}; sleep 7777'")
    until(lambda: len(list(step.out.iterdir())) == 2, "the ranks")
    for number in numbers:
        step.process.signal(number)
    assert step.wait().code == code
    until(lambda: is_tidy(shell), "the ranks to go")


def test_nothing_survives_the_guardian(shell):
    step = shell.tool(f"launch 1 sh -c '{LITTER}; kill -KILL $PPID; sleep 7777'")
    assert (step.code, is_tidy(shell)) == (137, True)


def test_nothing_survives_where_psutil_gives_up(node, shell):
    node.files.write(
        "/tmp/site/sitecustomize.py", "import psutil\npsutil.Process.children = lambda *_, **__: open('/')"
    )
    command = f"PYTHONPATH=/tmp/site:{CHECKOUT} {sys.executable} -m ci_gpu launch --grace 0.3 1 sh -c '{LITTER}'"
    assert (shell.step(command).code, is_tidy(shell)) == (0, True)


def test_not_even_a_process_that_keeps_forking_survives(node, shell):
    hopper = "import os\nos.setsid()\nwhile not os.fork(): open('/tmp/beat', 'a').write('.')"
    node.files.write("/tmp/hopper.py", hopper)
    shell.step("for n in $(seq 300); do sleep 600 & done")
    for _ in range(3):
        shell.tool(f"launch 1 sh -c '{sys.executable} -IS /tmp/hopper.py & sleep 0.2'")
        assert shell.step("rm /tmp/beat; sleep 0.1; test ! -e /tmp/beat").code == 0


def test_a_reader_that_goes_or_stalls_does_not_keep_the_ranks(shell):
    assert shell.step("gpu-hygiene launch --prefix 2 yes | head -1").log.startswith("[rank")
    ranks = "sh -c 'trap \"touch $OUT/told\" TERM; yes & wait'"
    reader = "until [ -e $OUT/told ]; do sleep 0.05; done"
    assert shell.step(f"gpu-hygiene launch --prefix --timeout 0.5 1 {ranks} | {reader}").code == 0


def test_the_others_get_time_to_save(shell):
    saver = 'trap "sleep 0.3 && touch $OUT/saved; exit 9" TERM; touch $OUT/up; sleep 7777 & wait'
    failer = "until [ -e $OUT/up ]; do sleep 0.01; done; exit 3"
    step = shell.tool(f"launch --grace {FOREVER} 2 sh -c 'if [ $RANK = 0 ]; then {saver}; else {failer}; fi'")
    assert (step.code, (step.out / "saved").exists()) == (3, True)


def test_a_child_born_just_after_the_sigterm_gets_one_too(shell):
    late = 'trap "sleep 7777 & exit" TERM; touch $OUT/$RANK; while :; do sleep 1 & wait; done'
    failer = "until [ $(ls $OUT | wc -l) = 7 ]; do sleep 0.01; done; exit 3"
    ranks = f"sh -c 'if [ $RANK != 0 ]; then {late}; else {failer}; fi'"
    assert shell.tool(f"launch --grace {FOREVER} 8 {ranks}", limit=30).code == 3


def test_prefixes_keep_lines_whole_and_later_words_are_the_ranks(shell):
    step = shell.tool(
        """launch --prefix 2 -- sh -c 'printf a; sleep 0.1; echo "b $0" >&1; cat; printf z >&2' --timeout"""
    )
    assert sorted(step.log.splitlines()) == [f"[rank {n}] {text}" for n in (0, 1) for text in ("ab --timeout", "z")]


@pytest.mark.parametrize(("program", "code"), [("no-such-program", 127), ("/etc/passwd", 126)])
def test_a_missing_program_is_one_error(shell, program, code):
    step = shell.tool(f"launch 8 {program}")
    assert (step.code, step.log.count(program)) == (code, 1)


@pytest.mark.parametrize(
    ("words", "env"),
    [
        *((words, {}) for words in ("0 true", "-1 true", "two true", "2", "999 true")),
        ("4 true", {"NODE_RANK": "1", "LOCAL_WORLD_SIZE": "2"}),
        ("4 true", {"NODE_RANK": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_PORT": "1"}),
        ("1 true", {"BLOCKS_PER_PROCESS": "0"}),
        ("1 true", {"PD_RUN_TIMEOUT": "soon"}),
    ],
)
def test_wrong_usage(shell, words, env):
    step = shell.tool(f"launch {words}", env=env)
    assert (step.code, step.log.startswith("Error")) == (2, True)


def test_a_real_all_reduce(node, shell):
    pytest.importorskip("torch")
    code = """
import os, torch, torch.distributed as dist
dist.init_process_group(os.environ["BACKEND"])
total = torch.tensor(dist.get_rank() + 1)
dist.all_reduce(total)
print("sum", int(total), flush=True)
dist.barrier()
os._exit(0)
"""
    node.files.write("/tmp/rank.py", code)
    step = shell.tool(f"launch --prefix 3 {sys.executable} /tmp/rank.py", limit=120)
    assert (step.code, step.log.count("] sum 6")) == (0, 3)
