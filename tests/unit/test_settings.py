import pytest

from ci_gpu.config.options import load
from ci_gpu.config.patterns import matcher
from ci_gpu.config.settings import Settings
from ci_gpu.model.process import Process
from ci_gpu.util.errors import UsageError


def value(name, text):
    return getattr(load(Settings, {}, {f"GPU_HYGIENE_{name.upper()}": text}), name)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("scope", " ALL\r\n", "all"),
        ("scope", " \n", "stale"),
        ("dry_run", "Yes", True),
        ("dry_run", "OFF", False),
        ("term_grace", "1.5s", 1.5),
        ("max_used_mib", "800 MiB", 800),
        ("max_used_percent", "5%", 5),
        ("devices", "0, 2;3\r\n\r\n5-7 0", ("0", "2", "3", "5", "6", "7")),
        ("leftover", "vllm serve, sccache", ("vllm serve", "sccache")),
        ("protect", "a{1,2} b\r\n\r\n  c \r\n", ("a{1,2} b", "c")),
    ],
)
def test_values_as_people_type_them(name, text, expected):
    assert value(name, text) == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(("term_grace", text) for text in ("nan", "inf", "-1", "1,5", "2 moons")),
        *(("min_gpus", text) for text in ("0", "1.5", "²")),
        *(("devices", text) for text in (",", "3-1", "gpu0", "-1")),
        ("driver_timeout", "0"),
        ("dry_run", "maybe"),
        ("protect", " , ;"),
        ("protect", "a{99999999999999999999}"),
    ],
)
def test_a_bad_value_is_refused_by_the_name_that_it_came_under(name, text):
    with pytest.raises(UsageError, match=f"GPU_HYGIENE_{name.upper()}"):
        value(name, text)


def test_the_command_line_beats_the_variable_and_that_its_alias():
    environ = {"GPU_HYGIENE_MAX_USED_MIB": "2", "MAX_USED_MIB": "3"}
    assert load(Settings, {"max_used_mib": "1"}, environ).max_used_mib == 1
    assert load(Settings, {"max_used_mib": ""}, environ).max_used_mib == 2
    assert load(Settings, {}, {**environ, "GPU_HYGIENE_MAX_USED_MIB": ""}).max_used_mib == 3


def test_a_missing_value_does_not_swallow_the_next_option():
    with pytest.raises(UsageError, match="--protect needs a value"):
        load(Settings, {"protect": "--dry-run"}, {})


def protected(text, *commands):
    matches = matcher(value("protect", text))
    return [matches(Process(2, 1, 0, "", argv=tuple(command.split()))) for command in commands]


@pytest.mark.parametrize(
    "text",
    [
        *("tritonserver, vllm", "tritonserver,vllm,", "tritonserver; vllm", "tritonserver  vllm", "tritonserver|vllm"),
        *("tritonserver | vllm", "/opt/bin/tritonserver /venv/bin/vllm"),
        *("'tritonserver', \"vllm\"", "[tritonserver, vllm]", '["tritonserver","vllm"]', "- tritonserver\r\n- vllm"),
    ],
)
def test_protect_takes_a_list_as_people_type_it(text):
    commands = ("/opt/bin/tritonserver --port 1", "/venv/bin/python3 /venv/bin/vllm serve", "python3 train.py")
    assert protected(text, *commands) == [True, True, False]


@pytest.mark.parametrize(
    ("text", "meant", "other"),
    [
        ("--gpus 0,1", "serve --gpus 0,1", "train --epochs 1"),
        (r"a\, b", "echo a, b", "bash"),
        ("serve[,_]x", "serve,x", "x"),
        ("(one,two)", "one,two", "two"),
        ("[a,b]x", "bx", "a"),
        ("python3 server", "python3 server.py", "python3 train.py"),
        ("torchrun serve.py", "python3 /bin/torchrun serve.py", "python3 /bin/torchrun train.py"),
        ("ray start", "ray start --head", "ray::IDLE"),
        ("ollama,7b-server", "7b-server", "python3"),
        ("vllm serve", "python3 /bin/vllm serve", "python3 serve.py --out vllm"),
    ],
)
def test_a_pattern_with_a_comma_or_a_blank_protects_no_more_than_it_says(text, meant, other):
    assert protected(text, meant, other) == [True, False]
