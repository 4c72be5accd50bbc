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
        verdict = host.verdict(subject, **options)
        return f"{verdict.kind.value}: {verdict.evidence.rule}"

    return judge
