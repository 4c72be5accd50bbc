"""The node's root filesystem, which is a temporary folder that tests read and write from outside."""

from __future__ import annotations

import os
import shutil
import stat
import tempfile
from pathlib import Path

DEVICES = {"null": (1, 3), "zero": (1, 5), "full": (1, 7), "random": (1, 8), "urandom": (1, 9), "tty": (5, 0)}
DEV_LINKS = {"fd": "/proc/self/fd", "ptmx": "pts/ptmx", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2"}


class Files:
    """Every path is the one that processes on the node use."""

    def __init__(self) -> None:
        # The outer folder stays private, since the node has device files and folders that anyone may write.
        self.root = Path(tempfile.mkdtemp(prefix="sim-node-")) / "root"
        self.folder("/")

    def __call__(self, path) -> Path:
        """Where `path` is, seen from the test."""
        return self.root / str(path).lstrip("/")

    def folder(self, path, mode: int = 0o755, owner: int = 0) -> Path:
        """Make a folder and its parents, whatever the umask."""
        folder = self(path)
        if not folder.exists():
            if folder != self.root:
                self.folder(os.path.dirname(path), owner=owner)
            folder.mkdir(exist_ok=True)
            folder.chmod(mode)
            os.chown(folder, owner, owner)
        return folder

    def write(self, path, content, mode: int = 0o644, owner: int = 0) -> None:
        """Replace a file in one step: the tool may be reading it."""
        self.folder(os.path.dirname(path), owner=owner)
        fd, draft = tempfile.mkstemp(dir=self.root.parent)
        with open(fd, "wb") as file:
            file.write(content if isinstance(content, bytes) else str(content).encode())
            os.fchmod(fd, mode)
            os.fchown(fd, owner, owner)
        os.replace(draft, self(path))

    def attributes(self, folder: str, values: dict) -> None:
        """One line to a file, as in sysfs."""
        for name, value in values.items():
            self.write(f"{folder}/{name}", f"{value}\n")

    def link(self, path: str, target: str) -> None:
        """A relative link, so that it leads to the same place from outside."""
        parent = os.path.dirname(path)
        self.folder(parent)
        self(path).symlink_to(os.path.relpath(target, parent))

    def device(self, path: str, numbers: tuple[int, int] = DEVICES["zero"]) -> None:
        """A character device. GPUs get /dev/zero's numbers, which can be opened and mapped and reach no hardware."""
        self.folder(os.path.dirname(path))
        if not self(path).exists():
            os.mknod(self(path), stat.S_IFCHR, os.makedev(*numbers))
            self(path).chmod(0o666)

    def dev(self, folder: str) -> None:
        """Lay out a /dev without GPUs."""
        for name, numbers in DEVICES.items():
            self.device(f"{folder}/{name}", numbers)
        for name, target in DEV_LINKS.items():
            self(f"{folder}/{name}").symlink_to(target)
        self.folder(f"{folder}/pts")
        self.folder(f"{folder}/shm", 0o1777)

    def remove(self) -> None:
        shutil.rmtree(self.root.parent)
