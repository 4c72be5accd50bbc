"""Installs and uninstalls a runner's job hooks."""

from __future__ import annotations

import fcntl
import os
import pwd
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress

import psutil

from ci_gpu.config.settings import Settings
from ci_gpu.gate import selection
from ci_gpu.host import clock
from ci_gpu.ownership.ci.github import LISTENER
from ci_gpu.report.formats.console import emit
from ci_gpu.runner import env_file, hook_script
from ci_gpu.runner.hook_script import HOOKS, Record
from ci_gpu.util import programs
from ci_gpu.util.errors import UsageError
from ci_gpu.util.files import read_bytes, replace_file
from ci_gpu.util.sanitise import sanitise
from ci_gpu.vendors.driver_query import DriverQuery

FOLDER = "gpu-hygiene"
RESTART = "Restart the runner for this to take effect: it reads .env only when it starts."


def install(settings: Settings, options: Sequence[str]) -> int:
    """Installs the hooks in each runner's folder, with `options` on their command lines. Gives the exit status."""
    folders = _runner_folders(settings.runner_dir)
    for folder in folders:
        if not re.fullmatch(r"[\w@%+=:,./-]+", folder):
            raise UsageError(f"the runner cannot call a hook whose path has blanks or quotes, as under {folder}")
    tool = programs.own_command("ci_gpu.cli", "main")
    _check_gpu_selection(settings, options)
    if settings.hosts or settings.hosts_file:
        raise UsageError("hooks look after their own host, and take no --hosts")
    limit = [programs.find("timeout") or "timeout", "-k", "10", f"{deadline(settings):.0f}"]
    return _for_each(folders, lambda folder: _install(folder, limit, tool, options))


def uninstall(given: Sequence[str]) -> int:
    """Removes the hooks from each of the `given` folders, and gives the exit status."""
    return _for_each(_runner_folders(given), _uninstall)


def deadline(settings: Settings) -> float:
    """Gives a hook's timeout, which is all that a run may wait for, plus a minute. The runner sets no limit itself."""
    check = settings.driver_timeout + settings.longest_probe
    burn = (
        settings.burn_seconds + 16 * settings.stagger_seconds + 3 * settings.driver_timeout + settings.release_timeout
    )
    return check + settings.longest_cleaning + settings.longest_remedies + (burn if settings.burn else 0) + 60


def _check_gpu_selection(settings: Settings, options: Sequence[str]) -> None:
    """Raises UsageError if --devices or --exclude names a GPU that is not here, which would fail every job."""
    # The hooks get only the options. This shell's variables, and its masks, do not reach the jobs.
    switches = {word.partition("=")[0] for word in options}
    devices = settings.devices if "--devices" in switches else ()
    exclude = settings.exclude if "--exclude" in switches else ()
    if devices or exclude:
        with closing(DriverQuery(settings.driver_timeout, settings.skip_check)) as query:
            selection.resolve(query.answer(lambda _: None), {}, devices, exclude)


def _runner_folders(given: Sequence[str]) -> list[str]:
    folders = list(dict.fromkeys(map(os.path.realpath, given or ["."])))
    for folder in folders:
        if not any(os.path.exists(f"{folder}/{name}") for name in (".runner", "config.sh", "run.sh")):
            raise UsageError(f"{folder} is not a runner's folder: give --runner-dir the one with config.sh in it")
    return folders


def _for_each(folders: Sequence[str], change: Callable[[str], str]) -> int:
    """Applies `change` to each folder as its owner, and prints the result. Gives 1 if any of them failed."""
    status = 0
    for folder in folders:
        try:
            with _as_owner(folder):
                emit(sys.stdout, [sanitise(change(folder))])
        except (OSError, ValueError) as error:
            emit(sys.stderr, [sanitise(f"Error: {folder} is unchanged: {error}")])
            status = 1
    return status


@contextmanager
def _as_owner(folder: str) -> Iterator[None]:
    """Locks the folder and, if we are root, takes on the identity of the owner of its .env.

    The files then stay that user's, and no link that a job has made can misdirect root.
    """
    owner = os.lstat(f"{folder}/.env") if os.path.lexists(f"{folder}/.env") else os.stat(folder)
    ours, lock = (os.getresuid(), os.getresgid(), os.getgroups()), os.open(folder, os.O_RDONLY)
    changes = os.geteuid() == 0 and owner.st_uid != 0
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if changes:
            os.setgroups(_groups(owner))
            os.setresgid(owner.st_gid, owner.st_gid, -1)
            os.setresuid(owner.st_uid, owner.st_uid, 0)
        yield
    finally:
        if changes:
            os.setresuid(*ours[0])
            os.setresgid(*ours[1])
            os.setgroups(ours[2])
        os.close(lock)


def _groups(owner: os.stat_result) -> list[int]:
    with suppress(KeyError):
        return os.getgrouplist(pwd.getpwuid(owner.st_uid).pw_name, owner.st_gid)
    return []


def _read(path: str) -> str | None:
    with suppress(FileNotFoundError):
        return read_bytes(path).decode(errors="surrogateescape")
    return None


def _write(path: str, text: str, mode: int = 0o644) -> None:
    replace_file(os.path.realpath(path), text.encode(errors="surrogateescape"), mode)


def _install(folder: str, limit: Sequence[str], tool: Sequence[str], options: Sequence[str]) -> str:
    """Writes one runner's hooks and names them in its .env. Gives the message to print."""
    before = _read(f"{folder}/.env")
    text, scripts = before or "", {}
    if "\0" in text:
        raise ValueError(".env is not UTF-8 text")
    for hook in HOOKS:
        path = f"{folder}/{FOLDER}/{hook.file}"
        record = hook_script.record_of(_read(path) or "")
        if env_file.value(text, hook.variable) != path:
            text, undo = env_file.put(text, hook.variable, path)
            record = Record(undo, before is None, record.since if record else time.time())
        record = record or Record()
        if not re.fullmatch(r"(.*\.sh)?", (record.undo.previous or "").strip()):
            raise ValueError(f"{hook.variable} names a hook that is no .sh script, which ours could not call")
        command = [*limit, *tool, *hook.command, f"--runner-dir={folder}", *options]
        scripts[path] = hook_script.render(hook, record, command)
    # A hook that cannot start would fail every job.
    if complaint := programs.run([*tool, "--version"], 30).complaint:
        raise ValueError(f"the runner's user cannot run this copy of gpu-hygiene ({complaint}); install it under /opt")
    os.makedirs(f"{folder}/{FOLDER}", exist_ok=True)
    os.chmod(f"{folder}/{FOLDER}", 0o755)
    for path, script in scripts.items():
        _write(path, script, 0o755)
    if text != before:  # last, so that it never names a script that is not there
        _write(f"{folder}/.env", text)
    return f"The hooks are installed in {folder}. {RESTART}"


def _uninstall(folder: str) -> str:
    """Restores one runner's .env, and deletes the scripts that it no longer needs. Gives the message to print."""
    before = _read(f"{folder}/.env") or ""
    text, scripts = before, {}
    for hook in reversed(HOOKS):
        path = f"{folder}/{FOLDER}/{hook.file}"
        record = hook_script.record_of(_read(path) or "")
        text = env_file.take_out(text, hook.variable, path, (record or Record()).undo)
        if record:
            scripts[path] = record
    if text == before and not scripts:
        return f"{folder} has no hooks of ours."
    if text != before:
        if not text and any(record.created for record in scripts.values()):
            os.unlink(f"{folder}/.env")
        else:
            _write(f"{folder}/.env", text)
    starts = _listener_starts(folder)
    for path, record in scripts.items():
        # A runner that has read our .env would fail every job for want of the script.
        record = record._replace(until=record.until or time.time())
        if any(record.since <= start <= record.until for start in starts):
            _write(path, hook_script.render_leftover(record))
        else:
            os.unlink(path)
    try:
        os.rmdir(f"{folder}/{FOLDER}")
    except OSError:
        return f"The hooks in {folder} are off. {RESTART} After that, {FOLDER}/ there can be deleted."
    return f"The hooks are gone from {folder}."


def _listener_starts(folder: str) -> list[float]:
    """Gives the time, on the wall clock, at which each running Listener of this folder started."""
    # psutil counts from a boot time in whole seconds, and a runner may restart within a second of the install.
    correction = clock.boot_time() - psutil.boot_time()
    starts = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.name().startswith(LISTENER) and process.exe().startswith(f"{folder}/"):
                starts.append(process.create_time() + correction)
    return starts
