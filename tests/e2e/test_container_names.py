"""A container's name and image give away its repository, so they show only where that is known to be no other."""

from ci_gpu.util.programs import find
from tests.e2e.checks import NO_WAIT, REPORTS, alerts
from tests.e2e.test_containers_engine import replace_client
from tests.sim import ROOT
from tests.sim.engines import IMAGE

WORK = "-v $GITHUB_WORKSPACE:/src"


def test_a_jobs_container_is_not_named_where_its_repository_is_unknown(node, gpu, runner, docker):
    old = runner.job(repository="octo/secret")
    docker.run(old, "secret-kept", f"{WORK} --label gpu-hygiene.keep", gpu=gpu, mib=100)
    old.exit()
    docker.run(node.init, "secret-build", "--label com.buildkite.job-id=7", gpu=gpu, mib=100)
    docker.run(node.login(ROOT), "persons", gpu=gpu, mib=100)
    job = runner.job()
    step = job.tool(f"status --debug {REPORTS}")
    assert ("secret" in step.written, "persons" in step.log) == (False, True)
    assert "secret-kept" in job.tool("status --full-details").log


def test_an_engines_complaint_names_no_container(node, gpu, runner, docker):
    old = runner.job(repository="octo/secret")
    box = docker.run(old, "secret-ci", WORK, gpu=gpu, mib=30_000)
    old.exit()
    node.files.write("/sim/real/docker", "")
    node.init.bind(find("docker"), "/sim/real/docker")
    complain = f"""echo 'cannot stop "/secret-ci" of {IMAGE}' >&2; exit 1"""
    replace_client(node, f'if [ "$1" = stop ]; then {complain}; fi; exec /sim/real/docker "$@"')
    step = runner.job().tool(f"run --debug {NO_WAIT} {REPORTS}")
    assert f'cannot stop "/{box.id[:12]}"' in alerts(step)
    assert [word for word in ("secret", IMAGE) if word in step.written] == []
