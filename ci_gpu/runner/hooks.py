"""Installs, shows and uninstalls a runner's job hooks."""

from __future__ import annotations

import fcntl
import os
import pwd
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress

import ci_gpu
from ci_gpu.config.options import options_of
from ci_gpu.config.settings import Settings
from ci_gpu.gate import selection
from ci_gpu.report.formats.console import emit
from ci_gpu.runner import env_file, hook_script, hook_status, listener
from ci_gpu.runner.hook_script import HOOKS, Hook, Record
from ci_gpu.runner.hook_status import RESTART
from ci_gpu.util import programs
from ci_gpu.util.errors import UsageError
from ci_gpu.util.files import read_bytes, replace_file
from ci_gpu.util.sanitise import sanitise
from ci_gpu.vendors.driver_query import DriverQuery

FOLDER = "gpu-hygiene"


def install(folders: Sequence[str], settings: Settings, options: Sequence[str]) -> int:
    """Installs the hooks in each runner's folder, with `options` on their command lines. Gives the exit status."""
    for folder in folders:
        if not re.fullmatch(r"[\w@%+=:,./-]+", folder):
            raise UsageError(f"the runner cannot call a hook whose path has blanks or quotes, as under {folder}")
    if settings.hosts or settings.hosts_file:
        raise UsageError("hooks look after their own host, and take no --hosts")
    # The hooks get only the options, and none of this shell's variables.
    switches = {word.partition("=")[0] for word in options}
    hooks_settings = Settings(
        **{o.name: getattr(settings, o.name) for o in options_of(Settings) if o.switch in switches}
    )
    _check_gpu_selection(hooks_settings)
    tool, effects = _tool(), list(hook_status.effects(hooks_settings))
    return _for_each(folders, lambda folder: [*_install(folder, deadline(settings), tool, options), *effects])


def uninstall(folders: Sequence[str]) -> int:
    """Removes the hooks from each runner's folder, and gives the exit status."""
    return _for_each(folders, lambda folder: [_uninstall(folder)])


def status(folders: Sequence[str]) -> int:
    """Shows each runner's hooks. Gives 1 if those of one cannot be read."""
    return _for_each(folders, _status, changes=False)


def deadline(settings: Settings) -> float:
    """Gives a hook's timeout, which is all that a run may wait for, plus a minute. The runner sets no limit itself."""
    check = settings.driver_timeout + settings.longest_probe
    burn = (
        settings.burn_seconds + 16 * settings.stagger_seconds + 3 * settings.driver_timeout + settings.release_timeout
    )
    return check + settings.longest_cleaning + settings.longest_remedies + (burn if settings.burn else 0) + 60


def _check_gpu_selection(settings: Settings) -> None:
    """Raises UsageError if --devices or --exclude names a GPU that is not here, which would fail every job."""
    if settings.devices or settings.exclude:
        with closing(DriverQuery(settings.driver_timeout, settings.skip_check)) as query:
            selection.resolve(query.answer(lambda _: None), {}, settings.devices, settings.exclude)


def _tool() -> list[str]:
    """Gives the command by which a hook starts this installation.

    Where Python finds it unaided, as in a venv, the command names no version's folders, and so outlives a rebuild.
    """
    python = os.path.join(os.path.dirname(sys.executable), "python3")
    if sys.prefix == sys.base_prefix or not os.path.exists(python):
        python = sys.executable
    found = programs.run([python, "-Ic", "import ci_gpu, click, psutil, pynvml; print(ci_gpu.__file__)"], 30)
    if found.code == 0 and os.path.realpath(found.out.strip()) == os.path.realpath(ci_gpu.__file__):
        return [python, "-Ic", "from ci_gpu.cli import main; main()"]
    return programs.own_command("ci_gpu.cli", "main")


def _for_each(folders: Sequence[str], act: Callable[[str], Sequence[str]], changes: bool = True) -> int:
    """Applies `act` to each folder as its owner, and prints its lines. Gives 1 if any of them failed."""
    exit_status = 0
    for folder in folders:
        try:
            with _as_owner(folder, fcntl.LOCK_EX if changes else fcntl.LOCK_SH):
                heading, *details = map(sanitise, act(folder))
            emit(sys.stdout, [heading, *(f"  {line}" for line in details)])
        except (OSError, ValueError) as error:
            emit(sys.stderr, [sanitise(f"Error: {folder} {'is unchanged' if changes else 'cannot be read'}: {error}")])
            exit_status = 1
    return exit_status


@contextmanager
def _as_owner(folder: str, locking: int) -> Iterator[None]:
    """Locks the folder and, if we are root, takes on the identity of the owner of its .env.

    The files then stay that user's, and no link that a job has made can misdirect root.
    """
    owner = os.lstat(f"{folder}/.env") if os.path.lexists(f"{folder}/.env") else os.stat(folder)
    ours, lock = (os.getresuid(), os.getresgid(), os.getgroups()), os.open(folder, os.O_RDONLY)
    changes = os.geteuid() == 0 and owner.st_uid != 0
    try:
        fcntl.flock(lock, locking | fcntl.LOCK_NB)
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


def _script_path(folder: str, hook: Hook) -> str:
    return f"{folder}/{FOLDER}/{hook.file}"


def _install(folder: str, seconds: float, tool: Sequence[str], options: Sequence[str]) -> list[str]:
    """Writes one runner's hooks and names them in its .env. Gives the lines to print."""
    before, listeners = _read(f"{folder}/.env"), listener.running_in(folder)
    text, scripts, records, lines = before or "", {}, [], [f"The hooks are installed in {folder}."]
    if "\0" in text:
        raise ValueError(".env is not UTF-8 text")
    for hook in HOOKS:
        path = _script_path(folder, hook)
        record = hook_script.record_of(_read(path) or "")
        if env_file.value(text, hook.variable) != path:
            text, undo = env_file.put(text, hook.variable, path)
            # A runner that started while the hook was off has not loaded it, but one from before that has.
            is_loaded = record and listeners and all(hook_status.is_loaded(record, each) for each in listeners)
            record = Record(undo, before is None, record.since if record and is_loaded else time.time())
        record = (record or Record())._replace(options=options, tool=tool, format=hook_script.FORMAT)
        if listeners:
            record = record._replace(inherited=hook_status.inherited(hook, listeners, path))
        if record.earlier and not record.earlier.endswith(".sh"):
            raise ValueError(f"{hook.variable} names a hook that is no .sh script, which ours could not call")
        scripts[path] = hook_script.render(hook, record, folder, programs.find("timeout") or "timeout", seconds)
        records.append(record)
        lines += hook_status.describe(hook, record, record.earlier)
    # A hook that cannot start would fail every job.
    if complaint := programs.run([*tool, "--version"], 30).complaint:
        raise ValueError(f"the runner's user cannot run this copy of gpu-hygiene ({complaint}); install it under /opt")
    os.makedirs(f"{folder}/{FOLDER}", exist_ok=True)
    os.chmod(f"{folder}/{FOLDER}", 0o755)
    for path, script in scripts.items():
        _write(path, script, 0o755)
    if text != before:  # last, so that it never names a script that is not there
        _write(f"{folder}/.env", text)
    return [*lines, hook_status.loading(records, listeners)]


def _status(folder: str) -> list[str]:
    """Gives the lines about one runner's hooks."""
    text, listeners = _read(f"{folder}/.env") or "", listener.running_in(folder)
    lines, records = [folder], []
    for hook in HOOKS:
        path, named = _script_path(folder, hook), env_file.value(text, hook.variable)
        record, inherited = hook_script.record_of(_read(path) or ""), hook_status.inherited(hook, listeners, path)
        if named != path:
            other = (inherited if named is None else named).strip()
            lines.append(f"{hook.name}: {other}, which is not ours" if other else f"{hook.name}: not installed")
        elif not record:
            lines.append(f"{hook.name}: .env names {path}, which is missing or damaged. Install again.")
        else:
            if listeners and record.format == hook_script.FORMAT:
                record = record._replace(inherited=inherited)
            lines += hook_status.describe(hook, record, record.earlier)
            records.append(record)
    # The scripts are the runner's user's to write, so what they name is looked for, and never run.
    for python in {record.tool[0] for record in records if record.tool and not os.path.exists(record.tool[0])}:
        lines.append(f"The hooks cannot start, since {python} is gone. Install again.")
    return [*lines, hook_status.loading(records, listeners)] if records else lines


def _uninstall(folder: str) -> str:
    """Restores one runner's .env, and deletes the scripts that it no longer needs. Gives the message to print."""
    before = _read(f"{folder}/.env") or ""
    text, scripts = before, {}
    for hook in reversed(HOOKS):
        path = _script_path(folder, hook)
        record = hook_script.record_of(_read(path) or "")
        text = env_file.take_out(text, hook.variable, path, (record or Record()).undo)
        if record:
            scripts[hook] = record
    if text == before and not scripts:
        return f"{folder} has no hooks of ours."
    if text != before:
        if not text and any(record.created for record in scripts.values()):
            os.unlink(f"{folder}/.env")
        else:
            _write(f"{folder}/.env", text)
    listeners = listener.running_in(folder)
    for hook, record in scripts.items():
        # A runner that has read our .env would fail every job for want of the script.
        path, record = _script_path(folder, hook), record._replace(until=record.until or time.time())
        if any(hook_status.is_loaded(record, each) for each in listeners):
            _write(path, hook_script.render_leftover(hook, record))
        else:
            os.unlink(path)
    try:
        os.rmdir(f"{folder}/{FOLDER}")
    except OSError:
        return f"The hooks in {folder} are off. {RESTART} After that, {FOLDER}/ there can be deleted."
    return f"The hooks are gone from {folder}."
