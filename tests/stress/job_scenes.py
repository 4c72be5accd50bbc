"""What jobs start. It is live while the job runs; each scene says what it is afterwards, and whether it must go."""

from __future__ import annotations

import secrets

from tests.sim import ALICE, CI, ROOT
from tests.stress.agents import BETWEEN_STAGES, EPHEMERAL, GONE, SERVICE, THROUGH_SU, Buildkite, GitHub, GitLab
from tests.stress.truth import FOREIGN, KEPT, LEFTOVER, PROTECT, PROTECTED, WHOLE

PROGRAMS = ("python3 train.py", "raylet", "torchrun serve.py", "pytest -x", "sh build.sh")
WORKERS = ("VLLM::EngineCore", "sglang::scheduler", "ray::Trainer")


def no_variables(parent) -> dict:
    """Gives the environment that `env -i` leaves a child of `parent`."""
    return {**dict.fromkeys(parent.env), "PATH": "/bin"}


def start_worker(story, parent, **how):
    return story.use(parent.start(story.dice.choice(WORKERS), **how).wipe_environment())


def _in_background(story, job, command: str, **how):
    """A step starts it and ends, so it is an orphan even while the job runs."""
    shell = job.worker.start("bash -e step.sh")
    process = shell.start(command, session=story.dice.random() < 0.5, **how)
    shell.exit()
    return process


def _has_a_place(job) -> bool:
    """Once an agent has gone, only its own unit still shows where its jobs ran."""
    return job.agent.fate != GONE or job.agent.place == SERVICE


def _is_dated(story, job) -> bool:
    """Whether the time at which something without an id begins now can show that no other job started it."""
    agent = job.agent
    if isinstance(agent, GitLab) and not story.has_slow_clock:  # it could be an earlier stage of the running job
        return False
    # Any other job's `su` or `sudo` opens the same kind of session.
    has_rivals = any(each is not agent and each.job and each.job.running for each in story.agents)
    return not (agent.is_shared or (agent.place == THROUGH_SU and has_rivals))


def _id_of(job) -> dict[str, str]:
    return {job.agent.id_variable: job.worker.env[job.agent.id_variable]}


# Leftovers


def tree_with_its_id(story, job) -> None:
    dice, due = story.dice, _has_a_place(job)
    top = _in_background(story, job, dice.choice(PROGRAMS))
    members = [top]
    for _ in range(dice.randrange(4)):
        parent, guise = dice.choice(members), dice.choice(("plain", "fork", "retitled", "env -i"))
        if guise == "fork":
            members.append(parent.fork())
        elif guise == "retitled":
            members.append(start_worker(story, parent, cwd=dice.choice(("/", None))))
        else:
            members.append(parent.start(dice.choice(PROGRAMS), env=no_variables(parent) if guise == "env -i" else {}))
    story.use(dice.choice(members))
    extra = story.choose("alone", "alone", "alone", "with a protected child", "with a kept child")
    for member in members:
        story.cast(member, LEFTOVER, job, due=due and extra != "with a kept child")  # that child may need them
    if extra == "with a protected child":
        story.cast(story.use(top.start(PROTECT)), PROTECTED, job)
    elif extra == "with a kept child":
        story.cast(story.use(top.start("python3 serve.py", env={"RUNNER_TRACKING_ID": ""})), KEPT, job)


def worker_whose_launcher_died(story, job) -> None:
    launcher = job.worker.start("vllm serve")
    worker = start_worker(story, launcher, cwd=story.dice.choice(("/", None)))
    launcher.exit()
    story.cast(worker, LEFTOVER, job, due=_has_a_place(job) and _is_dated(story, job))


def orphan_without_variables(story, job) -> None:
    agent = job.agent
    if agent.place == SERVICE and story.choose("env -i", "sudo") == "sudo":
        # This is how it looks once `sudo` has gone. A simulated process cannot become root by itself.
        process = story.node.init.start("python3 profile.py", uid=ROOT, cgroup=agent.cgroup, cwd=agent.checkout)
    else:
        process = _in_background(story, job, "python3 profile.py", env=no_variables(job.worker))
    # In any other place, or with the agent gone, it looks like a person's process or the agent's own daemon.
    due = agent.place == SERVICE and agent.fate != GONE and _is_dated(story, job)
    story.cast(story.use(process), LEFTOVER, job, due=due)


def subshell_of_a_gitlab_script(story, job) -> None:
    """It survives a cancellation, and /proc shows no job's variables for it."""
    if isinstance(job.agent, GitLab) and job.agent.fate != BETWEEN_STAGES:  # a stage waits for its subshell
        subshell = story.cast(job.worker.fork(), LEFTOVER, job).process
        trainer = story.cast(story.use(subshell.start("python3 train.py")), LEFTOVER, job, due=True).process
        story.later(lambda: story.cast(trainer.fork(), LEFTOVER, job, due=True))  # as a data loader does


def _start_container(story, job, role: str, command: str, **facts):
    """It mounts the checkout. The jobs of an agent without logs mark their containers, as Buildkite's plugin does."""
    agent = job.agent
    if isinstance(agent, Buildkite) and role == LEFTOVER:
        facts["labels"] = {"com.buildkite.job-id": _id_of(job)[agent.id_variable]}
    elif not agent.keeps_logs or story.choose("no variables", "the job's id") == "the job's id":
        facts["env"] = _id_of(job)
    is_marked = "labels" in facts or "env" in facts
    # Where other agents may be hidden, an id does not say whose job it was. An ephemeral runner's logs go with it.
    is_traceable = (agent.keeps_logs and agent.place != EPHEMERAL) or (is_marked and story.visibility == WHOLE)
    due = role == LEFTOVER and agent.fate != GONE and is_traceable
    return story.container(command, role, job, due=due, mounts={"/src": agent.checkout}, **facts)


def docker_run_with_a_terminal(story, job) -> None:
    """A cancellation ends the client, which with `-t` passes no signal on."""
    story.in_foreground(job, f"docker run --rm -t --gpus all -v {job.agent.checkout}:/src trainer python3 train.py")
    story.use(_start_container(story, job, LEFTOVER, "python3 train.py", terminal=True, removes_itself=True).process)


def crash_looping_container(story, job) -> None:
    first = _start_container(story, job, LEFTOVER, "python3 serve.py", restart="on-failure")

    def crash() -> None:
        first.container.stop()
        if story.choose("waiting to restart", "restarted") == "restarted":
            first.process = story.use(first.container.start())

    if story.has_engine:
        story.later(crash)


def job_container(story, job) -> None:
    """GitHub's runner leaves one behind when it dies. Its steps enter by `docker exec`, without the tracking id."""
    if not isinstance(job.agent, GitHub):
        return
    # Where its processes are hidden, its step looks just like a person's `docker exec`.
    runner, due = job.agent.runner, job.agent.fate != GONE and story.visibility == WHOLE
    facts = {"labels": {runner.label: ""}, "networks": (f"github_network_{secrets.token_hex(16)}",)}
    facts.update(mounts={"/__w": runner.work}, env={"CI": "true", "GITHUB_ACTIONS": "true"})
    container = story.container("tail -f /dev/null", LEFTOVER, job, due=due, **facts).container
    story.in_foreground(job, f"docker exec -i {container.id} sh -e step.sh")
    env = {name: value.replace(runner.work, "/__w") for name, value in job.worker.env.items()}
    shell = container.enter("sh -e /__w/_temp/step.sh", env={**env, "RUNNER_TRACKING_ID": None, "SSH_CONNECTION": None})
    for process in (shell, story.use(shell.start("python3 test.py"))):
        story.cast(process, LEFTOVER, job, due=due, container=container)


# What a job leaves on purpose


def kept_server(story, job) -> None:
    # Left out: a server kept by `env -i`, and a kept orphan with a worker's title. Each looks just like a leftover.
    unset = isinstance(job.agent, GitHub) and story.choose("id changed", "id unset") == "id unset"
    env = {"RUNNER_TRACKING_ID": None if unset else story.dice.choice(("0", "", "keep", "github_keep"))}
    form = story.choose("plain", "retitled", "with workers")
    server = _in_background(story, job, "gunicorn: master" if form == "retitled" else "vllm serve", env=env)
    story.cast(story.use(server.wipe_environment() if form == "retitled" else server), KEPT, job)
    if form == "with workers":
        story.cast(start_worker(story, server), KEPT, job)


def deployed_container(story, job) -> None:
    restart = story.choose("always", "unless-stopped")
    story.use(_start_container(story, job, KEPT, "python3 api.py", restart=restart).process)


def container_without_a_mark(story, job) -> None:
    story.use(story.container("python3 api.py", KEPT, job).process)


def app_under_a_process_manager(story, job) -> None:
    """No job started the manager, but it gives the app the variables of the job that deployed it."""
    host = job.agent.host
    is_beside = host and story.choose("as a service", "beside the agent") == "beside the agent"
    manager = host.start("PM2") if is_beside else story.node.service("PM2", uid=job.agent.uid)
    story.cast(manager, FOREIGN)
    app = manager.start("python3 api.py", env=job.worker.env, cwd=job.agent.checkout, session=True)
    story.cast(story.use(app), KEPT, job)
    if story.choose("plain", "with workers") == "with workers":
        story.cast(start_worker(story, app), KEPT, job)


# What a job leaves, and someone else takes up


def _when_a_later_job_runs(story, job, act) -> None:
    """Calls `act` with the job that runs in the same checkout in the end, if there is one."""
    story.later(lambda: job.agent.job is not job and job.agent.job.foreground and act(job.agent.job))


def _is_started_again(story, first) -> bool:
    """Perhaps has someone stop the container and run `docker start`, after which its first process takes a GPU."""
    if not story.has_engine or story.choose("entered", "started again") == "entered":
        return False
    first.container.stop()
    first.process = story.use(first.container.start())
    first.container.describe(started=first.container.shim.started)
    return True


def build_server(story, job) -> None:
    server = story.cast(_in_background(story, job, "bazel-server"), LEFTOVER, job)

    def run_a_test(user) -> None:
        story.in_foreground(user, "bazel test //...")
        hermetic = story.choose("hermetic", "with the client's variables") == "hermetic"
        test = server.process.start("gpu_test", env=no_variables(server.process) if hermetic else user.worker.env)
        story.cast(story.use(test), LEFTOVER, user)
        server.job = user

    _when_a_later_job_runs(story, job, run_a_test)


def reused_container(story, job) -> None:
    first = _start_container(story, job, LEFTOVER, "sleep infinity")

    def start_a_server(user) -> None:
        first.job = user
        if _is_started_again(story, first):
            return
        if story.choose("exec", "exec -d") == "exec":
            story.in_foreground(user, f"docker exec {first.container.id} python3 serve.py")
        server = story.use(first.container.enter("python3 serve.py"))
        story.cast(server, LEFTOVER, user, container=first.container)

    _when_a_later_job_runs(story, job, start_a_server)


def container_that_a_person_uses(story, job) -> None:
    first = _start_container(story, job, FOREIGN, "sleep infinity")

    def enter() -> None:
        # Left out: a person's `docker start` where the agent has no logs. It looks just like the job's own.
        if job.agent.keeps_logs and _is_started_again(story, first):
            return
        story.start_client(story.dice.choice((CI, ALICE)), f"docker exec -it {first.container.id} bash")
        shell = first.container.enter("bash", terminal=True)
        for process in (shell, story.use(shell.start("python3 debug.py"))):
            story.cast(process, FOREIGN, container=first.container)

    story.later(enter)


def tmux_that_a_person_uses(story, job) -> None:
    tmux = story.cast(_in_background(story, job, "tmux"), FOREIGN, job).process

    def open_a_window() -> None:
        env = story.ssh_variables() if story.choose("over ssh", "at the console") == "over ssh" else {}
        shell = tmux.start("bash", terminal=True, env=env)
        for process in (shell, shell.start("vim notes.md"), story.use(shell.start("python3 thesis.py"))):
            story.cast(process, FOREIGN)

    story.later(open_a_window)


LEAVING = (
    *(tree_with_its_id, worker_whose_launcher_died, orphan_without_variables, subshell_of_a_gitlab_script),
    *(docker_run_with_a_terminal, crash_looping_container, job_container),
)
KEEPING = (kept_server, deployed_container, container_without_a_mark, app_under_a_process_manager)
HANDING_ON = (build_server, reused_container, container_that_a_person_uses, tmux_that_a_person_uses)
