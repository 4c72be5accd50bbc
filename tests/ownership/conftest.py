import pytest

from tests.ownership.host import Host


@pytest.fixture
def host():
    return Host()


@pytest.fixture
def runner(host):
    return host.runner()


@pytest.fixture
def judged(host):
    """Gives the class of a process or container, and the rule that decided it."""

    def judge(subject, **options):
        judgement = host.judgement(subject, **options)
        return f"{judgement.kind.value}: {judgement.evidence.rule}"

    return judge
