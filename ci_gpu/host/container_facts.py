"""What we keep of an engine's description of a container. Docker and Podman describe one alike."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from ci_gpu.host.clock import ticks_at
from ci_gpu.model.gpu import MOST_GPUS
from ci_gpu.model.process import Container
from ci_gpu.ownership.ci import SYSTEMS, is_needed_variable

_GPU_FILE = r"/dev/(nvidia\d+|dri/renderD\d+)"


def container(facts: dict[str, Any], engine: tuple[str, ...]) -> Container:
    """Makes a container from what the engine's `inspect` says of it."""
    config, host = facts.get("Config") or {}, facts.get("HostConfig") or {}
    env = dict(entry.partition("=")[::2] for entry in config.get("Env") or ())
    network = facts.get("NetworkSettings") or {}
    bindings = [each for bound in (network.get("Ports") or {}).items() if "tcp" in bound[0] for each in bound[1] or ()]
    mounts, state = facts.get("Mounts") or (), facts.get("State") or {}
    volumes = [each.get("Name", "") for each in mounts if each.get("Type") == "volume"]
    created = _moment(facts["Created"])
    # An automatic restart changes StartedAt too. One by hand resets the count.
    started = (
        created if facts.get("RestartCount") else max(created, _moment(state.get("StartedAt") or facts["Created"]))
    )
    return Container(
        id=facts["Id"],
        engine=engine,
        name=facts["Name"].lstrip("/"),
        image=str(facts.get("ImageName") or config.get("Image") or ""),
        stopped=not (state.get("Running") or state.get("Restarting") or state.get("Paused")),
        created=ticks_at(created),
        started=ticks_at(started),
        labels={str(name): str(value) for name, value in (config.get("Labels") or {}).items()},
        mounts={str(each["Destination"]): os.path.normpath(each["Source"]) for each in mounts if each.get("Source")},
        anonymous_volumes=sum(bool(re.fullmatch("[0-9a-f]{64}", name)) for name in volumes),
        networks=tuple(map(str, network.get("Networks") or ())),
        ports=frozenset(int(str(each["HostPort"])) for each in bindings),
        gpus=tuple(map(str, _gpus(host, env))),
        restart=((host.get("RestartPolicy") or {}).get("Name") or "no"),
        removes_itself=bool(host.get("AutoRemove")),
        stops_by_term=str(config.get("StopSignal") or "TERM").removeprefix("SIG") in ("TERM", "15"),
        health_check=" ".join(((config.get("Healthcheck") or {}).get("Test") or ())[1:]),  # after CMD or CMD-SHELL
        interactive=bool(config.get("Tty") and config.get("AttachStdin")),
        exec_sessions=len(facts.get("ExecIDs") or ()),
        env={name: value for name, value in env.items() if is_needed_variable(name)},
    )


def has_job_id(container: Container) -> bool:
    """Says whether the container has a CI job's id in its variables or labels."""
    return any(system.job_id(container.env) or system.id_label in container.labels for system in SYSTEMS)


def without_ids_of_image(container: Container, image_facts: dict[str, Any]) -> Container:
    """Drops the job ids that come from the image: they name the job that built it, not the one that runs it."""
    config = image_facts.get("Config") or {}
    variables, labels = {system.id_variable for system in SYSTEMS}, {system.id_label for system in SYSTEMS}
    baked_env, baked_labels = config.get("Env") or (), config.get("Labels") or {}
    return container._replace(
        env={k: v for k, v in container.env.items() if not (k in variables and f"{k}={v}" in baked_env)},
        labels={k: v for k, v in container.labels.items() if not (k in labels and baked_labels.get(k) == v)},
    )


def _moment(text: str) -> float:
    """Parses an RFC 3339 time, which has more decimals than Python reads."""
    decimals = "".join(re.findall(r"\.\d+", text))
    return datetime.strptime(text.replace(decimals, ""), "%Y-%m-%dT%H:%M:%S%z").timestamp() + float(decimals or 0)


def _gpus(host: dict[str, Any], env: dict[str, str]) -> Iterator[str]:
    """Yields the GPUs that a container was given, as indices, UUIDs, device files or "all"."""
    for request in host.get("DeviceRequests") or ():
        names = request.get("DeviceIDs") or ()
        if request.get("Driver") == "cdi":
            yield from (name.rpartition("=")[2] for name in names if "/gpu=" in name)
        elif names or request.get("Count", 0) >= 0:
            yield from names or map(str, range(min(request.get("Count", 0), MOST_GPUS)))
        else:
            yield "all"
    for device in host.get("Devices") or ():
        paths = [device.get("PathOnHost", "").rstrip("/"), device.get("PathInContainer", "")]
        if "/dev/dri" in paths:
            yield "all"
        yield from [path for path in paths if re.fullmatch(_GPU_FILE, path)][:1]
    # CUDA images set the variable whether or not they get a GPU; only the vendor's runtime acts on it.
    yield from env.get(f"{host.get('Runtime') or ''}_VISIBLE_DEVICES".upper(), "").replace(",", " ").split()
