"""The machine's real sudo, under rules that only the node has."""

from __future__ import annotations

import os

# The node's users are in no shadow file, and its name is in no hosts file.
DEFAULTS = "Defaults !pam_acct_mgmt, !pam_session, !pam_setcred, !fqdn, !syslog, env_reset, use_pty"


def why_no_sudo() -> str | None:
    return None if os.path.exists("/usr/bin/sudo") and os.path.exists("/etc/sudoers") else "needs sudo"


def set_sudoers(node, rule: str) -> None:
    path = f"/sim/sudoers{next(node.numbers)}"
    node.files.write(path, f"{DEFAULTS}\n{rule}\n", 0o440)
    node.init.bind(path, "/etc/sudoers")
