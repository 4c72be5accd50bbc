"""Burns one device. It takes its order as JSON, reports in JSON lines, and waits for its times on standard input."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ci_gpu.burn.worker import precisions
from ci_gpu.burn.worker.load import INTEGER_TURN, SMALLEST, Load, shape_for
from ci_gpu.burn.worker.memory import Pattern
from ci_gpu.burn.worker.precisions import PRECISIONS, Precision
from ci_gpu.burn.worker.proof import WrongResultError

MIB = 1 << 20
CPU_SIZE, WORKSPACE, RESERVE = 128 * MIB, 6144 * MIB, 1024 * MIB
Tell = Callable[..., None]


class CannotError(Exception):
    """What was asked for cannot be done here, which says nothing of the hardware."""


def available(device: torch.device, asked: Sequence[str]) -> dict[str, Precision]:
    """Gives the precisions that were asked for. For "mixed" or none, it gives all that the device has."""
    found = {}
    for name in PRECISIONS if not asked or "mixed" in asked else dict.fromkeys(asked):
        if not (precision := precisions.on_device(PRECISIONS[name], device)):
            continue
        try:
            Load(precision, device, (SMALLEST, SMALLEST))
            found[name] = precision
        except WrongResultError as error:
            raise WrongResultError(f"{name}: {error}") from None
        except (RuntimeError, AttributeError, TypeError, ValueError) as error:
            if not precisions.is_lacking(precision, error):
                raise
    if lacking := [name for name in asked if name not in (*found, "mixed")]:
        raise CannotError(f"this device, or this PyTorch ({torch.__version__}), cannot multiply in {lacking[0]}")
    if not found:
        raise CannotError("this PyTorch can multiply in no precision here")
    return found


def size_for(device: torch.device, mebibytes: int) -> int:
    """Gives the bytes of memory to test. If `mebibytes` is 0, that is most of what is free."""
    if device.type == "cpu":
        return mebibytes * MIB or CPU_SIZE
    free = torch.cuda.mem_get_info(device)[0]
    if mebibytes * MIB > free - min(RESERVE, free // 4) // 2:
        raise CannotError(f"--size-mb asks for {mebibytes} MiB, but with {free // MIB} MiB free that leaves no room")
    return mebibytes * MIB or int(free * 0.95) - min(RESERVE, free // 4)


def run_phase(name: str, kinds: Sequence[Precision], device: torch.device, room: int, end: float, tell: Tell) -> None:
    """Multiplies in these precisions by turns until `end`, within `room` bytes, and reports the work done."""
    torch.cuda.empty_cache()
    loads: list[Load] = []
    told, rounds = time.monotonic(), 0
    try:
        for kind in kinds:
            loads.append(Load(kind, device, shape_for(kind, device, room // len(kinds))))
            tell("progress", doing=name)
        # However short the phase, every operand set is multiplied again.
        while rounds < INTEGER_TURN or time.monotonic() < end:
            for load in loads:
                kind = load.precision
                load.batch()
            rounds += 1
            if time.monotonic() > told + 0.5:
                told = time.monotonic()
                tell("progress", doing=name)
    except WrongResultError as error:
        raise WrongResultError(f"{kind.name}: {error}") from None
    operations, seconds, products = (
        sum(getattr(each, f) for each in loads) for f in ("operations", "seconds", "products")
    )
    tell("phase", name=name, operations=operations, seconds=seconds, products=products)


def burn(order: dict[str, Any], device: torch.device, tell: Tell, times: Callable[[], dict[str, float]]) -> None:
    """Tests the memory, waits for its turn, runs each phase, and checks the memory again."""
    kinds = available(device, order["plan"])
    plan = order["plan"] or list(kinds)
    torch.cuda.empty_cache()
    size = size_for(device, order["size_mb"])
    tell("progress", doing="memory test")
    pattern = Pattern(size, device)
    pattern.check()
    pattern.invert()
    pattern.check()
    room = min(size, WORKSPACE)
    pattern.release(room)
    lacks = [] if order["plan"] else [name for name in PRECISIONS if name not in kinds]
    tell("ready", memory=size, lacks=lacks, torch=str(torch.__version__))
    when = times()
    while (left := when["start"] - time.monotonic()) > 0:
        tell("progress", doing="waiting for its turn")
        time.sleep(min(left, 0.5))
    end = when["together"]  # an early start lengthens the first phase, so that all GPUs run the others side by side
    for name, seconds in zip(plan, order["phase_seconds"] or [order["seconds"] / len(plan)] * len(plan)):
        end += seconds
        run_phase(name, list(kinds.values()) if name == "mixed" else [kinds[name]], device, room, end, tell)
    pattern.check()


def open_device(order: dict[str, Any], index: int = 0) -> torch.device:
    if order["cpu"]:
        return torch.device("cpu")
    if not torch.cuda.is_available():
        build = "is a CPU-only build" if not (torch.version.cuda or torch.version.hip) else "cannot open this GPU"
        raise CannotError(f"PyTorch {torch.__version__} {build}; give --python one that is built for it")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def main() -> None:
    """Carries out the order in the first argument. It never returns."""
    order = json.loads(sys.argv[1])
    reports = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a library prints is log, not report

    def tell(event: str, **facts: object) -> None:
        reports.write("\n" + json.dumps({"event": event, **facts}) + "\n")

    try:
        with torch.inference_mode():
            if order["all_reduce"]:
                from ci_gpu.burn.worker.collective import all_reduce

                all_reduce(open_device(order, int(os.environ["LOCAL_RANK"])))
            else:
                burn(order, open_device(order), tell, lambda: json.loads(sys.stdin.readline()))
        tell("done")
    except WrongResultError as error:
        tell("wrong", message=str(error))
        os._exit(1)
    except CannotError as error:
        tell("cannot", message=str(error))
        os._exit(1)
    os._exit(0)  # PyTorch takes most of a second to shut down
