"""action.yml, the command's options and the docs describe the same interface."""

import re

import click

from ci_gpu.cli.group import cli
from ci_gpu.config.settings import Settings, options_of
from tests.action.support import ACTION, ROOT, STEP

OPTIONS = {max(option.opts, key=len)[2:] for option in cli.commands["run"].params if isinstance(option, click.Option)}
DOCS = (ROOT / "docs/options.md").read_text()


def variable(name):
    return name.upper().replace("-", "_")


def test_each_option_is_an_input_without_a_default():
    assert set(ACTION["inputs"]) == {"command", "python", "github-token", *OPTIONS}
    assert [name for name in OPTIONS if "default" in ACTION["inputs"][name]] == []


def test_each_input_reaches_the_variable_that_its_option_reads():
    assert STEP["env"] == {f"INPUT_{variable(name)}": f"${{{{ inputs.{name} }}}}" for name in ACTION["inputs"]}
    assert {f"GPU_HYGIENE_{variable(name)}" for name in OPTIONS} <= {option.variable for option in options_of(Settings)}


def test_each_output_is_passed_on_from_the_step():
    for name, output in ACTION["outputs"].items():
        assert output["value"] == f"${{{{ steps.{STEP['id']}.outputs.{name} }}}}"


def test_the_docs_have_a_row_for_each_option_and_none_for_a_lost_one():
    documented = set(re.findall(r"^\| `--([a-z-]+)", DOCS, re.MULTILINE))
    existing = {flag[2:] for command in cli.commands.values() for option in command.params for flag in option.opts}
    assert OPTIONS <= documented <= existing


def test_the_docs_have_a_row_for_each_output():
    assert set(ACTION["outputs"]) <= set(re.findall(r"^\| `([a-z-]+)`", DOCS, re.MULTILINE))
