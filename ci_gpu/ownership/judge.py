"""Gives each process and container its class, by the lists of rules."""

from __future__ import annotations

import math

from ci_gpu.config.settings import Settings
from ci_gpu.model.process import Container, JobLink, Process
from ci_gpu.model.process_table import ProcessTable
from ci_gpu.ownership import signs
from ci_gpu.ownership.ci import is_from_ci, job_link
from ci_gpu.ownership.context import Context
from ci_gpu.ownership.evidence import Clue, Earlier, Evidence, Judgement, Kind, TreeKey, rule_name
from ci_gpu.ownership.proofs import each_proof, prove
from ci_gpu.ownership.protections import each_protection, protection
from ci_gpu.ownership.tree import Tree, logged_job, tree_of
from ci_gpu.ownership.unproven import UNPROVEN


class Ownership:
    """Judges one process table."""

    def __init__(self, table: ProcessTable, settings: Settings, earlier: Earlier) -> None:
        self.context = Context(table, settings, earlier)
        self._our_link = job_link(table.me.env)
        self._of_processes: dict[int, Judgement] = {}
        self._of_trees: dict[TreeKey, Judgement] = {}

    def of_process(self, process: Process) -> Judgement:
        if process.pid not in self._of_processes:
            self._of_processes[process.pid] = self._judge_process(process)
        return self._of_processes[process.pid]

    def of_container(self, container: Container) -> Judgement:
        if evidence := protection(container, self.context):
            return Judgement(Kind.PROTECTED, evidence, tree=container.id)
        return self._of_tree(container)

    def answers(self, subject: Process | Container) -> dict[str, dict[str, bool]]:
        """Asks every rule that applies to the subject, and not only up to the first that holds."""
        context = self.context
        protections = {rule_name(rule): bool(clue) for rule, clue in each_protection(subject, context)}
        if isinstance(subject, Process):
            subject = context.separate_container(subject) or self._top(context.ancestry(subject))
        tree = self._proved_tree(subject)
        found = {"protections": protections, "proofs": {name: bool(o) for name, o in each_proof(subject, context)}}
        for kind, rules in signs.SIGNS_OF_USE if tree.proof else UNPROVEN:
            found[kind.value] = {rule_name(rule): bool(rule(tree, context)) for rule in rules}
        return found

    def oldest_running_work(self) -> float:
        """Gives the start of the oldest thing that a running job may still be at work in, our own command aside."""
        table = self.context.table
        if not table.visibility.complete:
            return -math.inf
        starts = [job.started for job in self.context.jobs.running if not job.own]
        starts += [each.started for each in table if self.of_process(each).kind in (Kind.LIVE, Kind.IN_DOUBT)]
        return min(starts, default=math.inf)

    def _judge_process(self, process: Process) -> Judgement:
        context = self.context
        if evidence := protection(process, context):
            return Judgement(Kind.PROTECTED, evidence, tree=process.pid)
        container, ancestry = context.separate_container(process), context.ancestry(process)
        judgement = self._as_condemned(ancestry) or self._of_tree(container or self._top(ancestry))
        if judgement.kind is Kind.LIVE:
            return self._with_own_job(judgement, ancestry)
        # A process whose command line cannot be read may be one that --protect names.
        silent = next((each for each in ancestry if each.blocked and each.key not in context.earlier.condemned), None)
        if silent and not judgement.is_wanted:
            evidence = Evidence(rule_name(signs.unreadable_environment), Clue(silent.pid))
            return judgement._replace(kind=Kind.IN_DOUBT, evidence=evidence)
        return context.earlier.condemned.get(process.key, judgement)

    def _top(self, ancestry: list[Process]) -> Process:
        """Gives the topmost ancestor with a proof; else with some job's variables; else the process itself."""
        from_the_top = ancestry[::-1]
        proved = (each for each in from_the_top if prove(each, self.context))
        return next(proved, None) or next((each for each in from_the_top if is_from_ci(each.env)), ancestry[0])

    def _as_condemned(self, ancestry: list[Process]) -> Judgement | None:
        """A leftover that we are ending stays one, with what it starts meanwhile, unless a job has taken it up."""
        judgements = (self.context.earlier.condemned.get(each.key) for each in ancestry)
        judgement = next((each for each in judgements if each and each.kind is Kind.LEFTOVER), None)
        if not judgement or isinstance(judgement.tree, str):
            return None
        tree, jobs = tree_of(ancestry[0], self.context), self.context.jobs
        carried = (job for each in tree.members for job in jobs.of(each) if job.ids & jobs.marks_of(each))
        is_taken_up = any(job in jobs.running for job in carried) or signs.kept(tree, self.context)
        return None if is_taken_up else judgement

    def _of_tree(self, subject: Process | Container) -> Judgement:
        key = subject.pid if isinstance(subject, Process) else subject.id
        if key not in self._of_trees:
            tree = self._proved_tree(subject)
            kind, evidence = self._classify(tree)
            own = evidence.clue.own if kind is Kind.LIVE else self._is_from_our_finished_job(tree)
            ids = frozenset(each.value for each in tree.ids)
            self._of_trees[key] = Judgement(kind, evidence, self._link(tree, own), own, key, ids)
        return self._of_trees[key]

    def _proved_tree(self, subject: Process | Container) -> Tree:
        """Gives its tree, with the proof of its origin if there is one."""
        tree, proof = tree_of(subject, self.context), prove(subject, self.context)
        return tree._replace(proof=proof[0], origin=proof[1]) if proof else tree

    def _classify(self, tree: Tree) -> tuple[Kind, Evidence]:
        """A leftover is a tree that has a proof, and no sign of use."""
        for kind, rules in signs.SIGNS_OF_USE if tree.proof else UNPROVEN:
            for rule in rules:
                if clue := rule(tree, self.context):
                    return kind, Evidence(rule_name(rule), clue)
        assert tree.proof
        return Kind.LEFTOVER, tree.proof

    def _with_own_job(self, judgement: Judgement, ancestry: list[Process]) -> Judgement:
        """An old server may work for several jobs. Only what is our own job's may use a GPU without counting."""
        context = self.context
        for process in ancestry:
            if jobs := [job for job in context.jobs.of(process) if job in context.jobs.running]:
                own = any(job.own for job in jobs)
                return judgement._replace(own=own, link=self._linked(job_link(process.env)) or judgement.link)
        top = context.table.containers[judgement.tree] if isinstance(judgement.tree, str) else ancestry[-1]
        return judgement._replace(own=judgement.own and any(job.started <= top.started for job in context.jobs.own))

    def _is_from_our_finished_job(self, tree: Tree) -> bool:
        if not tree.origin:
            return False
        jobs = (job for agent in tree.agents for job in self.context.jobs.on(agent) if job in self.context.jobs.over)
        return tree.origin.is_ours or any(job.started <= tree.started and tree.ids <= job.ids for job in jobs)

    def _link(self, tree: Tree, own: bool) -> JobLink | None:
        """Its variables name its job. Where it has none, its runner's logs say which job ran when it began."""
        if link := next(filter(None, (job_link(part.env) for part in tree.parts)), None):
            return self._linked(link)
        logged = [job for agent in tree.agents if (job := logged_job(agent, tree.started))]
        return self._linked(job_link(logged[0].variables) if len(logged) == 1 else self._our_link if own else None)

    def _linked(self, link: JobLink | None) -> JobLink | None:
        ours = self._our_link
        is_ours = link and ours and link.project and (link.server, link.project) == (ours.server, ours.project)
        return link and link._replace(same_project=bool(is_ours))
