"""Where this host's Docker Engine listens. It is apart from `engines`, which a host without Docker never imports."""

import os


def docker_socket() -> str:
    address = os.environ.get("DOCKER_HOST", "")
    return address.removeprefix("unix://") if address.startswith("unix://") else "/var/run/docker.sock"
