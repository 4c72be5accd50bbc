import shlex
import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ci_gpu.report.redact import command

seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("/opt/env/bin/python3.11 -u /srv/private-repo/train.py --lr 3 data", "python3.11 -u train.py --lr"),
        ("python3 -m vllm.entrypoints.api --api-key=abc --port 80", "python3 -m vllm.entrypoints.api --api-key --port"),
        ("python3 /usr/bin/vllm serve org/model", "python3 vllm"),
        ("python3 -c print(1) other.py", "python3 -c"),
        ("python3 -W ignore run.py", "python3 -W run.py"),
        ("bash -ec ./secret.sh", "bash -e"),
        ("torchrun --nproc-per-node 8 --standalone train.py x.py", "torchrun --nproc-per-node --standalone train.py"),
        ("python -m torch.distributed.run --nnodes 1 a.py", "python -m torch.distributed.run --nnodes a.py"),
        ("torchrun --token hunter2.py", "torchrun --token"),
        ("mysql -phunter2 --password --hunter2 -- --hunter3", "mysql -p --password"),
        ("python3 -mpkg.cli hunter2", "python3 -m pkg.cli"),
        ("bash -s hunter2", "bash -s"),
        ("bash -cx hunter2", "bash -c"),
        ("bash --noprofile -eo pipefail x.sh hunter2", "bash --noprofile -e x.sh"),
        ("node -p hunter2", "node -p"),
        ("pytest -m hunter2", "pytest -m"),
        ("server hunter2.py", "server"),
        ("'ray::Worker hunter2 --key=hunter2'", "ray::Worker --key"),
        ("", "comm"),
    ],
)
def test_by_default_only_the_program_its_script_and_option_names_show(line, shown):
    assert command(shlex.split(line), "comm", full=False) == shown


@pytest.mark.parametrize(
    "words",
    [
        "--api-key hunter2",
        "--access-tokens=hunter2",
        "--HF_TOKEN=hunter2",
        "--password 'two hunter2'",
        "'--password=two hunter2'",
        "WANDB_API_KEY=hunter2",
        "--db postgres://ci:hunter2@db/x",
        "--db postgres://ci:a/hunter2@b@db/x",
        "https://hunter2@example.com/repo",
        "-H 'Authorization: Bearer hunter2'",
        "-H 'Authorization: token hunter2'",
        """--config '{"api_key": "a hunter2"}'""",
        "-c 'serve --secret hunter2'",
        "-u ci:hunter2",
        "https://example.com/blob?sv=1&sig=hunter2",
        "ghp_hunter2hunter2hunter2hunter2",
    ],
)
def test_full_details_mask_known_secret_shapes(words):
    shown = command(["serve", "--lr", "0.1", *shlex.split(words)], "", full=True)
    assert shown.startswith("serve --lr 0.1 ")
    assert "hunter2" not in shown


def test_full_details_keep_what_only_sounds_like_a_secret():
    line = "vllm --tokenizer gpt2"
    assert command(line.split(), "", full=True) == line


@seeded
@given(
    st.text(string.ascii_letters + string.digits + "_./:=", max_size=20), st.sampled_from(["--x={}", "--x {}", "{}"])
)
def test_no_value_after_the_script_ever_shows(value, form):
    assert "Zq7" not in command(["python3", "a.py", *form.format(f"{value}Zq7{value}").split()], "", full=False)


@seeded
@given(st.lists(st.text(max_size=300), max_size=20), st.booleans())
def test_any_command_line_comes_out_short(argv, full):
    assert 0 < len(command(argv, "comm", full)) <= 1000


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("title", ["tokenspeed::scheduler", "ray::KeyValueStore.get", "sglang::detokenizer"])
def test_a_workers_title_is_shown_whole(title, full):
    assert command([title], title[:15], full) == title


def test_a_title_hides_a_secret_like_any_command():
    assert command(["ray::Job token=hunter2"], "", True) == "ray::Job token=***"
    assert command(["[pytest-xdist running] test_a.py::test[hunter2]"], "", False) == "[pytest-xdist running]"
