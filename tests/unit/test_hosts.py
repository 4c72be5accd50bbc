import gc
import os
import re

import pytest
from ClusterShell.Task import task_self, task_terminate
from hypothesis import given, settings
from hypothesis import strategies as st

from ci_gpu.fleet import hosts, shell
from ci_gpu.report.formats.fleet import fold
from ci_gpu.util.errors import UsageError


def test_a_file_as_people_save_it(tmp_path):
    path = tmp_path / "hosts"
    text = "# the fleet\r\n\r\n gpu01 slots=8 max_slots = 8\r\nci@gpu[02, 04-05]\t# racks\r\nGPU01;10.0.0.1, ::1\r\n"
    path.write_bytes(text.encode("utf-8-sig"))
    assert hosts.read(["head"], str(path)) == ["head", "gpu01", "ci@gpu02", "ci@gpu04", "ci@gpu05", "10.0.0.1", "::1"]


@pytest.mark.parametrize(
    "text", ["-oX", "a@-oX", "$(id)", "a&b", "@group", "gpu[3-1]", "gpu[1", "gpu01:8", "gpu01 8", "g[1-999999999]", ","]
)
def test_what_is_no_host_is_refused(text):
    with pytest.raises(UsageError):
        hosts.read([text], "")


@pytest.mark.parametrize("line", ["gpu01 slots=8 port=1", "gpu01 ansible_host=10.0.0.1", "pod1@proxy pod2@proxy"])
def test_nothing_that_might_name_another_machine_is_dropped(tmp_path, line):
    (tmp_path / "hosts").write_text(line)
    with pytest.raises(UsageError, match="ssh config"):
        hosts.read([], str(tmp_path / "hosts"))


def test_names_are_folded_by_their_last_number():
    assert fold(["r2n1", "r1n2", "head", "r1n1", "10.0.0.1", "10.0.0.2"]) == "10.0.0.[1-2],head,r1n[1-2],r2n1"


@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(st.text("ab01[]-,@:/. !^&*$%'\n", max_size=12))
def test_whatever_passes_is_a_plain_name(text):
    try:
        names = hosts.read([text], "")
    except UsageError:
        return
    assert all(re.fullmatch(r"(\w[\w.-]*@)?[\w:][\w.:-]*", name) for name in names)
    assert sorted(hosts.read([fold(names)], "")) == sorted(names)


def test_a_finished_ssh_does_not_close_a_descriptor_that_is_anothers_by_then():
    task = task_self()  # with `true` for ssh, so nothing is contacted
    task.set_info("ssh_path", "true")
    worker = shell.Direct("host", command="", handler=None, stderr=True)
    task.schedule(worker)
    task.resume()
    ours = [os.open(os.devnull, os.O_RDONLY) for _ in range(9)]
    task_terminate()
    del task, worker
    gc.collect()
    assert [os.close(each) for each in ours] == [None] * 9


@pytest.mark.parametrize(
    "line",
    [
        *("ci:hunter2@gpu01", "ci:hunter2#x@gpu01", "ssh://ci:hunter2@gpu01", "gpu01 ansible_password=hunter2"),
        *("gpu01 hunter2!", "gpu01 ci 20252025", "gpu01 hunter2[9-1]"),
    ],
)
def test_an_error_gives_the_place_and_not_what_may_be_a_password(tmp_path, line):
    (tmp_path / "hosts").write_text(f"head\n{line}")
    with pytest.raises(UsageError, match=r"entry \d in line 2 of --hosts-file") as refusal:
        hosts.read([], str(tmp_path / "hosts"))
    assert not re.search("hunter2|2025", str(refusal.value))
