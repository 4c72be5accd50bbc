"""The burn's rate beside a bare loop of the same product, on a GPU if there is one: `python -m benchmarks.burn`."""

import statistics
import subprocess
import sys
import time

import torch

from ci_gpu.burn.worker import precisions
from ci_gpu.burn.worker.load import Load, shape_for
from ci_gpu.burn.worker.main import WORKSPACE, available

ROUNDS, SECONDS = 15, 0.1


def bare_rate(precision, device, shape, operands):
    out = torch.empty(shape[0], shape[0], dtype=getattr(torch, precision.result), device=device)
    count, began = 0, time.perf_counter()
    while time.perf_counter() < began + SECONDS:
        for _ in range(16):
            product = precision.multiply(*operands, out)
        count += 16
        product[0, 0].item()  # waits for the device
    return count / (time.perf_counter() - began)


def checked_rate(load):
    before, began = load.products, time.perf_counter()
    while time.perf_counter() < began + SECONDS:
        load.batch()
    return (load.products - before) / (time.perf_counter() - began)


def main():
    on_gpu = torch.cuda.is_available()
    began = time.perf_counter()  # first, while we have no context to keep the burn off the GPU
    done = subprocess.run([sys.executable, "-m", "ci_gpu", "burn", *([] if on_gpu else ["--cpu"])], capture_output=True)
    print(f"verdict on all precisions: exit {done.returncode} after {time.perf_counter() - began:.1f} s (goal 15 s)")
    device = torch.device("cuda" if on_gpu else "cpu")
    print(f"on {torch.cuda.get_device_name() if on_gpu else 'the CPU'}, median of {ROUNDS} alternating rounds:")
    with torch.inference_mode():
        for name, precision in available(device, ()).items():
            shape = shape_for(precision, device, WORKSPACE)
            load, operands = Load(precision, device, shape), [precisions.noise(precision, shape, device) for _ in "ab"]
            ratios = [checked_rate(load) / bare_rate(precision, device, shape, operands) for _ in range(ROUNDS)]
            rate = load.operations / load.seconds / 1e12
            print(f"{name:5} {rate:8.3f} TFLOPS, {statistics.median(ratios):.1%} of the bare loop (goal 97%)")


if __name__ == "__main__":
    main()
