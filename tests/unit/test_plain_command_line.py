"""The quick reading of a command line must never differ from click's."""

import click
from hypothesis import given, settings
from hypothesis import strategies as st

from ci_gpu.cli import checks, plain
from ci_gpu.config.commands import RUN
from ci_gpu.config.options import options_of
from ci_gpu.config.settings import Settings

COMMAND = checks.command(RUN)
SWITCHES = st.sampled_from([each.switch for each in options_of(Settings)])
VALUES = st.sampled_from(["", "1", "a=b", "-", "--", "-m", "--help", "--dry", "a b", "--DRY-RUN"]) | SWITCHES
WORDS = st.lists(SWITCHES | VALUES | st.builds("{}={}".format, SWITCHES, VALUES), max_size=5)


def without_unset(values):
    return {name: value for name, value in values.items() if value not in (None, False, ())}


@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(WORDS)
def test_it_agrees_with_click_or_leaves_the_words_to_it(words):
    if (quick := plain.values(words)) is not None:
        context = click.Context(COMMAND)
        COMMAND.parse_args(context, list(words))
        assert quick == without_unset(context.params)


def test_it_reads_what_a_hook_and_a_person_write():
    words = ["--protect=a", "--sudo", "--protect", "b", "--junit", "x.xml"]
    assert plain.values(words) == {"protect": ("a", "b"), "sudo": True, "junit": "x.xml"}
    assert [plain.values(each) for each in (["--help"], ["gpu01"], ["--junit"], ["--sudo=1"])] == [None] * 4
