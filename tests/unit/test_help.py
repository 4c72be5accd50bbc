"""Each command's help shows what matters to it, in full."""

import pytest
from click.testing import CliRunner

from ci_gpu.cli.group import cli
from ci_gpu.config.commands import COMMANDS


def help_of(*words):
    result = CliRunner().invoke(cli, [*words, "--help"])
    assert result.exit_code == 0
    return result.output


def test_no_summary_is_cut_off():
    shown = " ".join(help_of().split())
    assert [name for name, command in COMMANDS.items() if command.summary not in shown] == []
    assert [line for line in help_of().splitlines()[1:] if line.endswith("...")] == []


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_options_come_in_groups_with_an_example(command):
    shown = help_of(command.name)
    assert f"gpu-hygiene {command.example}" in " ".join(shown.split())
    assert [group.title for group in command.groups if f"{group.title}:" not in shown] == []


@pytest.mark.parametrize("option", ["--precision", "--term-grace", "--quarantine-label"])
def test_status_does_not_list_what_it_never_does(option):
    assert option in help_of("run")
    assert option not in help_of("status")
