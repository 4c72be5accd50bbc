"""Hosts behind a real sshd on the node's private loopback. They share the node, but for logins and GPUs' UUIDs."""

from __future__ import annotations

import os
import shutil
import uuid

from .node import CI
from .nvidia import Nvidia
from .process import until

SSHD = "/usr/sbin/sshd"


def why_no_fleet() -> str | None:
    return None if os.path.exists(SSHD) and shutil.which("ssh") else "needs OpenSSH's server and client"


def fleet(node, hosts: dict[str, str], uid: int = CI) -> dict[str, str]:
    """`hosts` has each one's lines for sshd_config. The name `refused` has no server, and `silent` never speaks.

    Gives each host's address, for which NVML may have answers of its own, as in `answer(f"{call}@{address}")`.
    """
    addresses = {name: f"127.1.{n // 250}.{n % 250 + 1}" for n, name in enumerate(hosts)}
    driver = getattr(node, "driver", None)
    for gpu in driver.gpus if isinstance(driver, Nvidia) else ():
        for address in list(addresses.values())[1:]:
            gpu.answer(f"DeviceGetUUID@{address}", f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, gpu.uuid + address)}")
    client = "".join(f"Host {name}\n HostName {address}\n" for name, address in addresses.items())
    client += "Host refused\n HostName 127.0.0.1\n Port 1\nHost silent\n ProxyCommand cat 3>&1 >/dev/null\n"
    node.files.write("/home/ci/.ssh/config", f"{client}Host *\n Port 2222\n HostKeyAlias all\n", 0o600, owner=uid)
    server = "Port 2222\nHostKey /home/ci/.ssh/host\nPidFile none\nUsePAM no\nStrictModes no\nMaxStartups 999\n"
    server += "".join(f"Match LocalAddress {addresses[name]}\n{lines}\n" for name, lines in hosts.items() if lines)
    node.files.write("/home/ci/.ssh/sshd_config", server, owner=uid)
    daemon = node.init.begin(
        f"""cd /home/ci/.ssh
        for key in host id_ed25519; do ssh-keygen -q -t ed25519 -N '' -f $key; done
        cp id_ed25519.pub authorized_keys; echo "all $(cat host.pub)" >known_hosts
        exec {SSHD} -D -e -f $PWD/sshd_config""",
        uid=uid,
        cgroup="system.slice/ssh.service",
    )
    until(lambda: "listening" in daemon.log, "sshd")
    return addresses
