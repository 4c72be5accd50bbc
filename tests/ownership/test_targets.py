"""Which leftovers, and under `--scope all` whose work, a run ends."""

import pytest

from ci_gpu.gate.assessment import including
from ci_gpu.gate.usage import attribute
from ci_gpu.model.findings import Fault, Reason
from ci_gpu.model.gpu import AMD, NVIDIA, DriverProcess, Gpu, Inventory
from ci_gpu.model.process import Process, Visibility
from ci_gpu.model.process_table import ProcessTable
from tests.ownership.host import CONTAINED

GPU_0 = {"CUDA_VISIBLE_DEVICES": "0"}


def test_only_holders_of_the_selected_gpus_go_with_their_trees(host, runner):
    job = runner.job()
    launcher = job.start("sh train.sh")
    tree = {launcher, launcher.start().use(0), launcher.start("feed")}
    job.start().use(1), job.start("sccache"), launcher.start("cache-server").start(), launcher.start(state="Z")
    job.exit()
    assert host.targets(GPU_0, protect=("^cache",)) == tree


@pytest.mark.parametrize(
    "command",
    [
        *(
            "VLLM::DPCoordinator",
            "/opt/ray/raylet --port=1",
            "python3 -u /venv/bin/torchrun fit.py",
            "deepspeed fit.py",
        ),
        *("python3 -m torch.distributed.run fit.py", "python3 -m vllm.entrypoints.openai.api_server", "vllm serve"),
    ],
)
def test_workers_and_launchers_go_though_they_hold_no_gpu(host, runner, command):
    left = runner.job().leave(command)
    host.login().start(command)
    assert host.targets(scope="all") == {left}


@pytest.mark.parametrize("command", ["tail -f vllm.log", "python3 report.py vllm", "sccache"])
def test_anything_else_that_holds_none_stays_unless_leftover_names_it(host, runner, command):
    left = runner.job().leave(command)
    assert (host.targets(), host.targets(leftover=(command,))) == (set(), {left})


def test_a_launcher_whose_workers_are_on_other_gpus_stays(host, runner):
    runner.job().leave("torchrun").start().use(1)
    assert host.targets(GPU_0) == set()


def test_the_command_that_we_write_to_is_no_leak(host, runner):
    job = host.caller = runner.job()
    job.start("tee vllm.log", started=host.now + 10)
    assert host.targets(after_job=True, leftover=("vllm", "gpu-hygiene")) == set()


def test_a_drivers_number_alone_ends_nothing(host, runner):
    for process in (runner.job().leave(uid=0), host.service("ollama")):
        process.use().change(devices=frozenset(), mapped=frozenset(), denied=True, uid=0)
    host.caller = runner.job()
    assert host.targets(scope="all") == set()


def test_scope_all_ends_a_foreign_holder_and_its_descendants_but_no_monitor_and_nothing_in_doubt(host):
    server = host.service("ollama").use()
    child = server.start()
    server.start(blocked=True), host.service("nvtop", devices=frozenset({"/dev/nvidia0"}))
    host.service("unknown-agent").start(env={"CI": "true"}).use()
    host.service("ollama").use(1)
    assert (host.targets(GPU_0), host.targets(GPU_0, scope="all")) == (set(), {server, child})


def test_scope_all_reaches_below_a_login_daemon_that_we_cannot_read(host):
    persons = host.service("sshd", denied=True).start().use()
    assert host.targets(scope="all") == {persons}


def test_scope_all_spares_what_is_only_guessed_to_hold_memory(host):
    files = frozenset({"/dev/nvidia0", "/dev/nvidia-uvm"})
    host.service("gone").use().exit()
    host.service("nvitop", devices=files), host.container().first.change(devices=files)
    assert host.targets(scope="all") == set()


def test_a_holder_of_no_known_gpu_goes_only_if_all_are_selected(host, runner):
    files = frozenset({"/dev/nvidia-uvm"})
    left = runner.job().leave(devices=files, mapped=files)
    assert (host.targets(GPU_0), host.targets()) == (set(), {left})
    host.service("vllm", devices=files, mapped=files), host.service("ollama", devices=files, mapped=files)
    host.listeners = {80: {host.actors[-1].pid}}
    assert host.targets(GPU_0, scope="all", port=(80,)) == set()


@pytest.mark.parametrize("fault", [None, Fault("", "", Reason.DRIVER)])
@pytest.mark.parametrize("unknown", [{}, {"uuid": ""}, {"file": ""}], ids=str)
def test_a_leftover_on_another_gpu_goes_only_if_a_dead_driver_leaves_it_open_which_is_which(
    host, runner, fault, unknown
):
    left = runner.job().leave().use(1)
    host.container(labels={runner.label: ""}, gpus=(), ports=frozenset({81}))
    host.fault, host.gpus[0] = fault, host.gpus[0]._replace(**unknown)
    assert host.targets(GPU_0) == ({left} if fault and unknown else set())


def test_in_a_container_an_exiting_process_may_be_a_mere_namesake_of_the_drivers_pid(host, runner):
    supervisor = runner.job().leave("sh")
    supervisor.start().use().change(devices=frozenset(), mapped=frozenset(), dying=True)
    assert supervisor in host.targets()
    host.visibility = CONTAINED
    assert host.targets() == set()


class TestAfterTheFirstSignals:
    def test_an_older_process_of_the_same_job_and_a_kept_successor_stay(self, host, runner):
        job = runner.job()
        left = job.start().use()
        job.leave("sccache")
        host.condemn(left)
        left.detach(env={"BUILD_ID": "dontKillMe"})
        assert host.targets() == {left}

    def test_a_kept_child_stays(self, host, runner):
        left = runner.job().leave().use()
        host.condemn(left)
        left.start(env={"BUILD_ID": "dontKillMe"})
        assert host.targets() == {left}

    def test_a_target_that_a_running_job_has_taken_up_stays(self, host, runner):
        left = runner.job().leave().use()
        host.condemn(left)
        left.start(env=runner.job().start().handed)
        assert host.targets() == set()

    def test_so_does_a_new_process_with_the_pid_of_the_trees_top(self, host, runner):
        top = runner.job().leave()
        worker = top.start().use()
        host.condemn(top, worker)
        host.service("ollama", pid=top.exit().pid)
        assert host.targets() == {worker}

    def test_someones_work_hands_down_no_judgement(self, host, runner, judged):
        server = runner.job().leave(env={"BUILD_ID": "dontKillMe"}).use()
        host.condemn(server)
        assert judged(server.start(terminal=1, env={"RUNNER_NAME": "b"})) == "foreign: kept"
        host.scan_began = host.tick()
        assert judged(server.detach(env={"BUILD_ID": None})) == "in doubt: began-during-scan"
        persons = host.service("ollama")
        host.condemn(persons)
        assert judged(persons.start(env={"CI": "true"})) == "in doubt: job-elsewhere"


def test_scope_all_ends_nothing_above_a_running_jobs_process(host, runner):
    host.service("ray-head").use().start("sh").start(env=runner.job().start().handed)
    assert host.targets(scope="all") == set()


def test_an_unlisted_holder_goes_only_if_all_its_gpus_are_ours(host):
    launcher = host.service("ollama", devices=frozenset({"/dev/nvidia0", "/dev/nvidia1", "/dev/nvidia-uvm"}))
    ours, other = launcher.start().use(0), launcher.start().use(1)
    assert (host.targets(GPU_0, scope="all"), host.targets(scope="all")) == ({ours}, {launcher, ours, other})


@pytest.mark.parametrize("doubt", ["mixed models", "a dead driver", "a GPU that the driver has lost"])
def test_where_a_mask_could_mean_any_gpu_only_leftovers_go(host, runner, doubt):
    left = runner.job().leave().use(0)
    host.service("ollama").use(0), host.container().first.use(0)
    if doubt == "mixed models":
        host.gpus[1] = host.gpus[1]._replace(model="T4")
    elif doubt == "a dead driver":
        host.fault, host.gpus[1] = Fault("", "", Reason.DRIVER), host.gpus[1]._replace(uuid="")
    else:
        host.gpus[1] = host.gpus[1]._replace(on_bus_only=True)
    assert host.targets(GPU_0, scope="all") == {left}


def test_on_mixed_models_no_gpu_is_dropped_since_the_rest_may_be_a_neighbours(host):
    host.gpus[1] = host.gpus[1]._replace(model="T4")
    host.service("ollama").use(0)
    assert not host.assessment(GPU_0, min_gpus=1).enough
    assert host.assessment(min_gpus=1).enough


def test_nothing_in_another_pod_is_ended(host):
    pod = host.init.start("tini", cgroup="/kubepods/burstable/pod1234/x", is_init=True)
    left = host.runner(parent=pod).job().leave(heir=pod).use()
    assert (host.judgement(left).kind.value, host.targets(scope="all")) == ("leftover", set())


def test_a_sandboxs_first_process_stays_while_something_in_it_is_wanted(host, runner):
    sandbox = runner.job().leave("bwrap", is_init=True).use()
    worker = sandbox.start().use()
    sandbox.start("cache-server")
    assert host.targets(protect=("^cache",)) == {worker}


def test_only_a_leftover_that_has_a_port_goes(host, runner):
    left, service = runner.job().leave("nginx"), host.service("nginx")
    host.listeners = {80: {left.pid}, 81: {service.pid}}
    runner.job().leave("redis")
    assert (host.targets(), host.targets(port=(80, 81), scope="all")) == (set(), {left})


class TestContainers:
    @pytest.fixture
    def left(self, host, runner):
        return host.container(labels={runner.label: ""})

    def test_one_goes_only_for_a_selected_gpu_a_port_or_its_name(self, host, left):
        whole = {left, left.first}
        assert (host.targets(GPU_0), host.targets(devices=("1",), leftover=("^trainer",))) == (whole, set())
        left.change(gpus=(), ports=frozenset({80}))
        assert (host.targets(), host.targets(port=(80,)), host.targets(leftover=("^trainer",))) == (set(), whole, whole)

    def test_a_privileged_one_goes_for_the_gpu_that_it_uses(self, host, left):
        left.change(gpus=()).first.use(1)
        assert (host.targets(GPU_0), host.targets()) == (set(), {left, left.first})

    def test_from_inside_a_container_the_hosts_index_may_mean_any_gpu(self, host, left):
        left.change(gpus=("7",))
        assert host.targets() == set()
        host.visibility = CONTAINED
        assert left in host.targets()

    def test_a_stopped_one_is_removed_only_if_asked_and_if_it_is_a_leftover(self, host, left):
        for each in (left, host.container()):
            each.change(stopped=True).first.exit()
        assert (host.targets(scope="all"), host.targets(scope="all", remove_containers=True)) == (set(), {left})

    def test_a_persons_goes_under_scope_all_if_it_has_only_our_gpus_and_nothing_wanted(self, host):
        persons = host.container()
        host.container(gpus=("0", "1"))
        host.container().first.start("Xorg")
        host.container().first.change(devices=frozenset({"/dev/nvidia0"}))
        assert (host.targets(GPU_0), host.targets(GPU_0, scope="all")) == (set(), {persons, persons.first})

    def test_a_persons_that_has_no_gpu_stays_for_all_its_port_and_its_name(self, host):
        host.container(gpus=(), ports=frozenset({80}))
        assert host.targets(scope="all", port=(80,), leftover=("trainer",)) == set()

    def test_a_leftover_that_publishes_another_port_stays(self, host, left):
        left.change(gpus=(), ports=frozenset({81}))
        assert host.targets(port=(80,)) == set()

    def test_one_that_no_engine_knows_is_ended_through_its_processes(self, host, runner):
        job = runner.job()
        first = host.container(env=job.handed, engine=()).first.use()
        job.exit()
        assert host.targets() == {first}

    def test_its_first_process_is_not_signalled_while_a_visitor_is_wanted(self, host):
        container = host.container()
        container.first.use().start()
        container.enter("Xorg")
        assert host.targets(scope="all") == set()


@pytest.mark.parametrize(("mapped", "computes"), [((), False), (("/dev/nvidia0",), True)])
def test_the_heir_to_an_ended_pid_gets_its_memory_only_with_a_mapping_of_its_own(mapped, computes):
    gpu = Gpu(NVIDIA, 0, file="/dev/nvidia0", used=1 << 30, driver_processes=(DriverProcess(50, 1 << 30),))
    heir = Process(50, 1, 950, "nvtop", devices=frozenset({gpu.file}), mapped=frozenset(mapped))
    usage = attribute(Inventory((gpu,)), ProcessTable([heir], 50, 1000, Visibility()), [(50, 300)])
    assert usage.uses[50].computes == computes


@pytest.mark.parametrize(
    ("vendor", "visibility", "facts"),
    [
        (NVIDIA, Visibility(), {}),
        (NVIDIA, CONTAINED, {"devices": frozenset({"/dev/nvidiactl"})}),
        (NVIDIA, CONTAINED, {"denied": True}),
        (AMD, CONTAINED, {"devices": frozenset({"/dev/gpu"})}),
    ],
)
def test_a_namesake_of_the_drivers_pid_is_not_taken_for_its_process(vendor, visibility, facts):
    gpu = Gpu(vendor, 0, file="/dev/gpu", used=1 << 30, driver_processes=(DriverProcess(50, 1 << 30),))
    table = ProcessTable([Process(50, 1, 950, "redis", **facts)], 50, 1000, visibility)
    assert attribute(Inventory((gpu,)), table, ()).unowned == {"0": gpu.driver_processes}


def test_when_the_list_of_gpus_changes_no_index_is_trusted_to_mean_the_same(host):
    now = Inventory((host.gpus[1]._replace(number=0, driver_processes=(DriverProcess(50, 1 << 30),)),))
    kept = including(now, Inventory(tuple(host.gpus)))
    assert (kept.fault.reason, kept.driver_pids) == ("driver", set())
