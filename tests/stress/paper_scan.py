"""What the tool would observe of a paper node."""

from __future__ import annotations

import os

from ci_gpu.host import containers
from ci_gpu.model.gpu import DriverProcess, Inventory
from ci_gpu.model.process import Container, LoggedJob, Process, Registration, Visibility
from ci_gpu.model.process_table import Extras, ProcessTable
from ci_gpu.ownership.logs_needed import moments_by_runner
from ci_gpu.vendors.nvidia import UVM_FILE
from tests.sim import ROOT
from tests.stress.paper import GPUS, PaperNode, PaperProcess
from tests.stress.truth import CONTAINED, HIDEPID, USER_NAMES, WHOLE

REGISTRATION_FILES = {"Runner": ".runner", "Agent": ".agent"}  # by the first part of the programs' names


def scan(me: PaperProcess, visibility: str, has_engine: bool) -> tuple[Inventory, ProcessTable]:
    node, contained = me.node, visibility == CONTAINED
    if contained:
        me.namespace.pid = 1
    shows = {
        WHOLE: lambda _: True,
        HIDEPID: lambda p: p.uid == me.uid,
        CONTAINED: lambda p: p.namespace is me.namespace,
    }
    alive = [each for each in node.processes if each.alive]
    seen = list(filter(shows[visibility], alive))
    gpus = []
    for gpu in GPUS:
        users = [each for each in alive if each.memory and each.memory[0] is gpu]
        listed = [DriverProcess(each.pid, each.memory[1]) for each in users if not contained or each in seen]
        gpus.append(gpu._replace(used=sum(each.memory[1] for each in users), driver_processes=tuple(listed)))
    facts = [_facts(each, me.uid in (ROOT, each.uid), contained) for each in seen]
    table = ProcessTable(facts, me.pid, node.now, Visibility(visibility == WHOLE, contained))
    table = table.replace(extras=Extras(containers=_containers(me, table, has_engine)))
    return Inventory(tuple(gpus)), table.replace(
        _with_logs(node, table.by_pid[pid]) for pid in moments_by_runner(table)
    )


def _facts(process: PaperProcess, readable: bool, contained: bool) -> Process:
    public = Process(
        *(process.pid, 0 if process.pid == 1 else process.parent.pid, process.started, process.name),
        group=process.leader.pid,
        session=process.leader.pid,
        terminal=process.terminal,
        argv=process.argv,
        uid=process.uid,
        user=USER_NAMES[process.uid],
        cgroup="" if contained else process.cgroup,
        is_init=process.namespace is process,
        registration=_registration(process, readable),
    )
    if not readable:
        return public._replace(denied=True)
    return public._replace(
        env=process.shown,
        overwritten=process.overwritten,
        folder=process.cwd if process.overwritten else "",
        devices=process.devices,
        mapped=process.devices if UVM_FILE in process.devices else frozenset(),
    )


def _folder_of(process: PaperProcess) -> str:
    return process.argv[0].rpartition("/bin/")[0]


def _registration(process: PaperProcess, readable: bool) -> Registration | None:
    if not (file := REGISTRATION_FILES.get(process.name.partition(".")[0])):
        return None
    root = _folder_of(process)
    bare = Registration(root, work=(f"{root}/_work",))
    if not readable and process.namespace is not process.node.init:  # the files of another user's container
        return bare
    text = process.node.texts[f"{root}/{file}"].decode("utf-8-sig")
    return bare._replace(name=os.path.basename(root), text=text, logs=f"{root}/_diag")


def _with_logs(node: PaperNode, runner: Process) -> Process:
    root = runner.registration.root
    workers = (each for each in node.processes if each.name.endswith(".Worker") and _folder_of(each) == root)
    jobs = tuple(LoggedJob(each.started, each.ended or each.started) for each in workers)
    return runner._replace(registration=runner.registration._replace(jobs=jobs))


def _containers(me: PaperProcess, table: ProcessTable, has_engine: bool) -> tuple[Container, ...]:
    visible = {each.id: each for each in containers.visible(table)}
    if not has_engine:
        return tuple(each._replace(engine_is_silent=bool(each.shims)) for each in visible.values())
    return tuple(
        each.facts._replace(
            shims=visible[each.id].shims if each.id in visible else (), is_ours=each.init is me.namespace
        )
        for each in me.node.containers
    )
