"""Proves a product of integer operands right, which catches even a bit that is wrong every time."""

from __future__ import annotations

import torch
from torch import Tensor

SLICE = 4096  # of K at a time, to bound the memory that a proof takes
_BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


class WrongResultError(Exception):
    """The device has computed or stored something wrongly."""


def bits(tensor: Tensor) -> Tensor:
    """Views the values as integers, so that a NaN equals itself, and no two different patterns are equal."""
    return tensor.view(_BITS[tensor.element_size()])


def prove(product: Tensor, a: Tensor, b: Tensor, scale: int, exact: bool = True) -> None:
    """Raises WrongResultError unless `product` is a @ b.T / scale**2, for whole `a` and `b`.

    If the device's sums are not `exact`, the product may be off by as much as rounding can explain.
    """
    if exact and product.element_size() > 2:
        _freivalds(_whole(product if scale == 1 else product * scale**2), a, b)
        return
    # Rounded sums cannot be proved. So prove a wide product, and compare with that.
    wide = torch.zeros(product.shape, dtype=torch.float32, device=product.device)
    for part_a, part_b in zip(a.split(SLICE, 1), b.split(SLICE, 1)):
        wide.addmm_(part_a.float(), part_b.float().t())
    _freivalds(_whole(wide), a, b)
    wide /= scale**2
    if exact:
        _require_equal(product, wide.to(product.dtype), "differ from the proved product")
    else:
        _require_close(product, wide, a.shape[1])


def _require_close(found: Tensor, expected: Tensor, depth: int) -> None:
    """Allows each of the `depth` additions an error in the last two bits of a 32-bit sum, and one last rounding."""
    size = expected.abs()
    slack = size * torch.finfo(found.dtype).eps + size.max() * (2 * depth * torch.finfo(torch.float32).eps)
    if wrong := found.numel() - int(((found.float() - expected).abs() <= slack).sum()):  # A NaN is never close.
        raise WrongResultError(f"{wrong} values in a product of integers are far from the proved product")


def _whole(product: Tensor) -> Tensor:
    whole = product.to(torch.int64)
    _require_equal(product, whole.to(product.dtype), "are not whole numbers")
    if not bool(((whole > -(1 << 60)) & (whole < 1 << 60)).all()):
        raise WrongResultError("a product of integers has values far out of range")
    return whole


def _require_equal(found: Tensor, expected: Tensor, otherwise: str) -> None:
    ours, theirs = bits(found), bits(expected)
    if found.is_floating_point():  # hardware may sum to a zero of either sign
        ours, theirs = (each.masked_fill(each == torch.iinfo(each.dtype).min, 0) for each in (ours, theirs))
    if wrong := int((ours != theirs).sum()):
        raise WrongResultError(f"{wrong} values in a product of integers {otherwise}")


def _freivalds(product: Tensor, a: Tensor, b: Tensor) -> None:
    """Checks that C r = A (B' r), modulo 2**64. With odd multipliers, no single wrong value can cancel."""
    r = torch.randint(-(1 << 62), 1 << 62, (b.shape[0],), device=b.device) | 1
    expected = torch.zeros(a.shape[0], dtype=torch.int64, device=a.device)
    for part_a, part_b in zip(a.split(SLICE, 1), b.split(SLICE, 1)):
        expected += (part_a * (part_b * r[:, None]).sum(0)).sum(1)
    if wrong := int(((product * r).sum(1) != expected).sum()):
        raise WrongResultError(f"{wrong} rows in a product of integers are wrong")
