"""--dump in the kill stage."""

from __future__ import annotations

from ci_gpu.dump.records import Detail, Record
from ci_gpu.dump.take import take
from ci_gpu.gate.assessment import Assessment
from ci_gpu.model.process import Process
from ci_gpu.ownership.evidence import Judgement
from ci_gpu.pipeline.session import Session


def dump(session: Session, assessment: Assessment) -> Assessment:
    """Dumps the targets and the processes of the containers among them. Gives the assessment to act on."""
    table, settings = assessment.table, session.settings
    doomed = {p.pid: (p, each.judgement) for each in assessment.container_targets for p in table.inside(each.container)}
    doomed.update({each.process.pid: (each.process, each.judgement) for each in assessment.targets})
    records = [_record(*each, assessment, settings.full_details) for each in doomed.values() if each[0].state != "Z"]
    if not (records and session.node.is_real):
        return assessment
    session.node.problems.append(take(settings.dump, records, assessment.inventory, session.node.call))
    # A process is still the one that was judged, but in those seconds a job may have started a container anew.
    return session.scan() if assessment.container_targets else assessment


def _record(process: Process, judgement: Judgement, assessment: Assessment, full_details: bool) -> Record:
    link, container = judgement.link, assessment.table.container_of(process)
    is_own = judgement.own or (link and link.same_project)  # One whose job is not known may be any repository's.
    use = assessment.usage.uses.get(process.pid)
    return Record(
        process,
        Detail.FULL if full_details else Detail.OWN if is_own else Detail.PUBLIC,
        link.label if link else "",
        container.id if container else process.container_id,
        use.sizes if use else {},
    )
