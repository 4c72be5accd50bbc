"""`call_in_new_python`. These signal only processes that they started."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ci_gpu.util.worker import call_in_new_python
from tests.sim import until

ROOT = Path(__file__).parents[2]


def evaluate(expression, **env):
    return call_in_new_python(
        eval, f"(lambda os, threading: {expression})(*map(__import__, ['os', 'threading']))", env=env
    )


def test_it_works_from_a_thread_in_a_session_and_an_environment_of_its_own(monkeypatch):
    monkeypatch.setenv("OURS", "1")
    facts = "os.getpid(), os.getsid(0), dict(os.environ), threading.current_thread() is threading.main_thread()"
    with ThreadPoolExecutor() as pool:
        pid, session, env, is_main = pool.submit(evaluate, f"({facts})", LC_ALL="C.UTF-8").result()
    assert (session, env, is_main) == (pid, {"LC_ALL": "C.UTF-8"}, True)
    with pytest.raises(ChildProcessError):
        os.waitpid(pid, os.WNOHANG)


def test_it_prints_nothing_and_sets_no_handler(capfd, monkeypatch):
    monkeypatch.delattr(signal, "signal")
    assert evaluate("os.write(1, b'out') + os.write(2, b'err')") == 6
    assert evaluate("{os.readlink(f'/proc/self/fd/{n}') for n in range(3)}") == {os.devnull}
    assert capfd.readouterr() == ("", "")


def test_large_values_travel_both_ways():
    assert call_in_new_python(bytes.upper, b"a" * (8 << 20), env={}) == b"A" * (8 << 20)


@pytest.mark.parametrize(
    ("code", "error"),
    [("1 / 0", ZeroDivisionError), ("raise EOFError", EOFError), ("raise ValueError(lambda: 0)", RuntimeError)],
)
def test_an_exception_reaches_the_caller_with_its_traceback(code, error):
    with pytest.raises(error) as raised:
        call_in_new_python(exec, code, env={})
    assert "Traceback" in str(raised.value.__cause__)


@pytest.mark.parametrize(("how", "words"), [("os._exit(3)", "status 3"), ("os.kill(os.getpid(), 9)", "signal 9")])
def test_the_death_of_the_worker_process_is_an_error(how, words):
    with pytest.raises(RuntimeError, match=f"{words} before it answered"):
        evaluate(how)


def test_an_interpreter_that_cannot_start_says_why(tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        (tmp_path / "pickle.py").write_text("raise ImportError('it is broken')")
        patch.setattr(sys, "path", [tmp_path, *sys.path])
        with pytest.raises(RuntimeError, match=r"status 1 .* it is broken"):
            evaluate("0")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_worker_process_is_interrupted_with_its_caller(tmp_path, number):
    # Python can lose an interrupt while it closes a dropped file, or put it off until a sleep has ended.
    work = (
        "import os, time\ntry:\n os.mkdir('began')\n for _ in range(6000): time.sleep(0.01)\n"
        "except KeyboardInterrupt: os.mkdir('interrupted')"
    )
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"from ci_gpu.util.worker import call_in_new_python; call_in_new_python(exec, {work!r}, env={{}})"
    )
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, env={"PYTHONPATH": str(ROOT)}) as caller:
        until((tmp_path / "began").exists, "the call")
        caller.send_signal(number)
    assert caller.returncode == -number
    until((tmp_path / "interrupted").exists, "the interruption")
