"""Multiplies in one precision, and checks every product."""

from __future__ import annotations

import statistics
import time
from collections import deque
from typing import NamedTuple

import torch
from torch import Tensor

from ci_gpu.burn.worker import precisions
from ci_gpu.burn.worker.precisions import Precision
from ci_gpu.burn.worker.proof import WrongResultError, bits, prove

CPU_SIDE, CPU_DEPTH, SMALLEST = 256, 4096, 128
LONGEST_BATCH, BATCH_SECONDS = 16, 0.1  # the host waits for the device only between batches
INTEGER_TURN = 4  # one batch in so many has the proved operands


class Operands(NamedTuple):
    """Two matrices are kept with their first product and its digest."""

    a: Tensor
    b: Tensor
    first: Tensor  # product, which all later ones must equal
    digest: Tensor


def shape_for(precision: Precision, device: torch.device, budget: int) -> tuple[int, int]:
    """Gives the largest M (which is also N) and K whose four operand sets and proof fit in `budget` bytes."""
    side, depth = (CPU_SIDE, CPU_DEPTH) if device.type == "cpu" else (precision.side, precision.depth)
    operand, result = (getattr(torch, name).itemsize for name in (precision.dtype, precision.result))
    while side > SMALLEST and side * (depth * (8 * operand + 10) + side * (5 * result + 32)) > budget:
        side, depth = (side, depth // 2) if depth > 4 * side else (side // 2, depth)
    return side, depth


def digest(product: Tensor, out: Tensor | None = None) -> Tensor:
    """Sums the bits of each row. One wrong bit always changes the sum."""
    return torch.sum(product.view(torch.int64), 1, out=out)


class Load:
    """A load multiplies the same operands again and again in one precision, and times that."""

    def __init__(self, precision: Precision, device: torch.device, shape: tuple[int, int]) -> None:
        self.precision, self._shape, self._device = precision, shape, device
        self._out = torch.empty(shape[0], shape[0], dtype=getattr(torch, precision.result), device=device)
        self._digests = torch.empty(LONGEST_BATCH, shape[0], dtype=torch.int64, device=device)
        # Two of each, taken in turns, so that a product which was never written shows as the one before.
        self._proved, self._noisy = [self._prove(), self._prove()], [self._noise(), self._noise()]
        self._expected = {
            id(sets): torch.stack([sets[n % 2].digest for n in range(LONGEST_BATCH + 1)])
            for sets in (self._proved, self._noisy)
        }
        self._batches, self._length = 0, 2
        self.products = 0  # that were compared with a first one
        self.operations = 0  # of the timed batches
        self._paces: deque[float] = deque(maxlen=100_000)  # their seconds for each operation

    @property
    def seconds(self) -> float:
        """The time is counted at the median pace, so that a stall of the host is not held against the device."""
        return self.operations * statistics.median(self._paces)

    def _first(self, a: Tensor, b: Tensor) -> Operands:
        precisions.select(self.precision)
        product = self.precision.multiply(a, b, self._out).clone()
        return Operands(a, b, product, digest(product))

    def _prove(self) -> Operands:
        (a, whole_a), (b, whole_b) = (precisions.integers(self.precision, self._shape, self._device) for _ in "ab")
        operands = self._first(a, b)
        prove(operands.first, whole_a, whole_b, self.precision.scale, self.precision.exact)
        return operands

    def _noise(self) -> Operands:
        operands = self._first(*(precisions.noise(self.precision, self._shape, self._device) for _ in "ab"))
        if not bool(torch.isfinite(operands.first).all()):
            raise WrongResultError("a product of finite numbers has a NaN or an infinity")
        return operands

    def batch(self) -> None:
        """Every product is checked by its digest, on the device, and the last one in full."""
        timed = self._batches % INTEGER_TURN != INTEGER_TURN - 1
        sets, start, length = self._noisy if timed else self._proved, self._batches // INTEGER_TURN % 2, self._length
        precisions.select(self.precision)
        began = time.perf_counter()
        for slot, row in zip(range(length), self._digests):
            operands = sets[(start + slot) % 2]
            product = self.precision.multiply(operands.a, operands.b, self._out)
            digest(product, row)
        expected = self._expected[id(sets)][start : start + length]
        same = torch.equal(self._digests[:length], expected)
        if not (same and torch.equal(product.view(torch.int64), operands.first.view(torch.int64))):
            rows, values = (
                int((self._digests[:length] != expected).sum()),
                int((bits(product) != bits(operands.first)).sum()),
            )
            where = f"in {rows} rows" if rows else f"in {values} values"
            raise WrongResultError(f"the same operands gave another result, {where}, after {self.products} products")
        took = time.perf_counter() - began
        self.products += length
        if timed:
            operations = 2 * length * self._shape[0] ** 2 * self._shape[1]
            self.operations += operations
            self._paces.append(took / operations)
        self._batches += 1
        self._length = min(max(int(BATCH_SECONDS * length / took) // 2 * 2, 2), LONGEST_BATCH)
