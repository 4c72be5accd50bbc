"""Which commands would take their script from standard input."""

import shlex

import pytest

from ci_gpu.launch.stdin_script import reads_script_from_stdin

READERS = """
python3 | python3 - -c x | /opt/bin/python3.12 -u -X dev - | python -Wignore::Warning /dev/stdin | sh | sh -s a b
| bash -euo pipefail | bash -es -- a | bash - | env A=1 timeout 5m python - | uv run python | node - | perl
"""
OTHERS = """
python3 train.py - | python -um pytest - | python -cpass | python -X dev a.py | python --version | sh -ec : -s
| bash -euo pipefail a.sh -s | bash - a.sh | sh -s -c : | env pytest -k python | env | cat - | perl -e 1 | ./test -
"""


@pytest.mark.parametrize(("commands", "reads"), [(READERS, True), (OTHERS, False)], ids=["readers", "others"])
def test_only_an_interpreter_without_a_script_reads_one(commands, reads):
    assert [each for each in commands.split("|") if reads_script_from_stdin(shlex.split(each)) != reads] == []


@pytest.mark.parametrize("wrapper", ["env -u X", "timeout -s KILL 60", "conda run -n e", "sudo -u ci", "sudo -n"])
def test_a_wrappers_option_may_have_a_value(wrapper):
    assert reads_script_from_stdin([*wrapper.split(), "python3", "-"])
    assert not reads_script_from_stdin([*wrapper.split(), "python3", "train.py"])
