"""action.yml, the command's options and the docs describe the same interface."""

import re

from ci_gpu.config.options import options_of
from ci_gpu.config.settings import Settings
from scripts import options
from tests.action.support import ACTION, ROOT, STEP

OPTIONS = {option.switch[2:] for option in options_of(Settings)}
DOCS = (ROOT / "docs/options.md").read_text()


def test_the_action_and_the_manual_have_the_options_as_they_are_declared():
    stale = [path.name for path, text in options.texts().items() if path.read_text() != text]
    assert not stale, "Run: python -m scripts.options"
    assert set(re.findall(r"^\| `--([a-z-]+)", DOCS, re.MULTILINE)) >= OPTIONS


def test_each_option_is_an_input_and_only_the_hosts_have_a_default():
    assert set(ACTION["inputs"]) == {"command", "github-token", *OPTIONS}
    assert {name for name in OPTIONS if "default" in ACTION["inputs"][name]} == {"hosts", "hosts-file"}


def test_each_input_reaches_the_step():
    expected = {"INPUT_" + name.upper().replace("-", "_"): f"${{{{ inputs.{name} }}}}" for name in ACTION["inputs"]}
    assert STEP["env"] == expected


def test_each_output_is_passed_on_from_the_step():
    for name, output in ACTION["outputs"].items():
        assert output["value"] == f"${{{{ steps.{STEP['id']}.outputs.{name} }}}}"


def test_the_docs_have_a_row_for_each_output():
    assert set(ACTION["outputs"]) <= set(re.findall(r"^\| `([a-z-]+)`", DOCS, re.MULTILINE))
