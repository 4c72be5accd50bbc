"""How each precision makes its operands and multiplies them.

Integer operands are so small that every partial sum is exact, in any order, so their product has one right answer.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

FAST_AT_FP64 = ((6, 0), (7, 0), (8, 0), (9, 0), (10, 0))
Multiply = Callable[[Tensor, Tensor, Tensor], Tensor]  # a, b, a buffer for the result: a @ b.T


class Precision(NamedTuple):
    """A precision says how to multiply in one number format, and how large its exact operands may be."""

    name: str
    dtype: str  # by name, since an older PyTorch lacks some
    result: str
    depth: int  # K on a GPU. The longer it is, the less the check of each product costs beside it.
    most: int  # of an integer operand
    multiply: Multiply
    capability: tuple[int, int] = (0, 0)  # the least that an NVIDIA GPU needs
    scale: int = 1  # an operand is its integer divided by this
    side: int = 4096  # M and N on a GPU
    exact: bool = True  # whether the device sums small integers without error


def _mm(a: Tensor, b: Tensor, out: Tensor) -> Tensor:
    return torch.mm(a, b.t(), out=out)


def _int_mm(a: Tensor, b: Tensor, out: Tensor) -> Tensor:
    return torch._int_mm(a, b.t(), out=out)


_unit_scales: dict[object, Tensor] = {}


def _ones(count: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    if (key := (count, dtype, device)) not in _unit_scales:
        _unit_scales[key] = torch.ones((count,) if count else (), device=device).to(dtype)
    return _unit_scales[key]


def _fp8_mm(a: Tensor, b: Tensor, out: Tensor) -> Tensor:
    one = _ones(0, torch.float32, a.device)
    return torch._scaled_mm(a, b.t(), one, one, out_dtype=out.dtype, out=out)


def _fp4_mm(a: Tensor, b: Tensor, out: Tensor) -> Tensor:
    ones = _ones(a.numel() // 8, torch.float8_e4m3fn, a.device)  # one scale for 16 values, which take 8 bytes
    return torch._scaled_mm(a, b.t(), ones, ones, out_dtype=out.dtype, out=out)


PRECISIONS = {
    each.name: each
    for each in (
        Precision("int8", "int8", "int32", 65536, 127, _int_mm, (7, 5)),
        # cuBLASLt may split K and round each part to the result's type, and `_scaled_mm` has no switch against that.
        Precision("fp4", "float4_e2m1fn_x2", "float32", 65536, 12, _fp4_mm, (10, 0), scale=2),
        Precision("fp8", "float8_e4m3fn", "float32", 32768, 3, _fp8_mm, (8, 9)),  # Hopper sums in about 14 bits
        Precision("bf16", "bfloat16", "bfloat16", 16384, 15, _mm, (8, 0)),
        Precision("fp16", "float16", "float16", 16384, 15, _mm, scale=16),  # unscaled, the sums would overflow
        Precision("tf32", "float32", "float32", 16384, 31, _mm, (8, 0)),
        Precision("fp32", "float32", "float32", 4096, 45, _mm),
        Precision("fp64", "float64", "float64", 4096, 1 << 20, _mm),
    )
}


def on_device(precision: Precision, device: torch.device) -> Precision | None:
    """Adapts the precision to this device, or gives None if the device is known to lack it."""
    name = precision.name
    if not hasattr(torch, precision.dtype) or (name == "fp8" and torch.__version__ < (2, 5)):  # another signature
        return None
    if device.type == "cpu":
        # Without VNNI, a CPU sums pairs of int8 products in 16 bits.
        return None if name in ("fp4", "tf32") else precision._replace(most=63) if name == "int8" else precision
    if not torch.version.hip:
        capability = torch.cuda.get_device_capability(device)
        if name == "fp64" and capability not in FAST_AT_FP64:  # a product would take half a second
            return precision._replace(side=1024)
        return precision if capability >= precision.capability else None
    architecture = torch.cuda.get_device_properties(device).gcnArchName
    if name == "fp8" and architecture.startswith("gfx94"):
        return precision._replace(dtype="float8_e4m3fnuz")
    lacks = name in ("fp4", "tf32") or (name == "fp8" and not architecture.startswith(("gfx95", "gfx12")))
    # The matrix units of gfx11 err even on small integers (ROCm/hipBLASLt#1464), so no Radeon's are relied on.
    inexact = name in ("fp8", "bf16", "fp16") and re.match("gfx1[0-9]{2}", architecture)
    return None if lacks else precision._replace(exact=not inexact)


def is_lacking(precision: Precision, error: Exception) -> bool:
    """Says whether a first multiplication raised this error because the device or its libraries lack the precision."""
    if re.search("(?i)not.?(support|implement|compiled)|unsupported|only support|no attribute", str(error)):
        return True
    # Only `torch.mm` has another library to fall back on where hipBLASLt has no kernels for the card.
    no_kernel = "HIPBLAS_STATUS_(INVALID_VALUE|ARCH_MISMATCH)|valid hipblaslt solution"
    return precision.multiply is not _mm and bool(re.search(no_kernel, str(error)))


def select(precision: Precision) -> None:
    """Sets PyTorch's switches, which are global."""
    matmul = torch.backends.cuda.matmul
    matmul.allow_fp16_reduced_precision_reduction = matmul.allow_bf16_reduced_precision_reduction = False
    matmul.allow_tf32 = precision.name == "tf32"


def integers(precision: Precision, shape: tuple[int, int], device: torch.device) -> tuple[Tensor, Tensor]:
    """Makes an operand, and the whole numbers that it stands for."""
    if precision.name == "fp4":
        return _fp4(shape, device)
    kind = torch.int8 if precision.most < 128 else torch.int32
    whole = torch.randint(-precision.most, precision.most + 1, shape, dtype=kind, device=device)
    operand = whole.to(getattr(torch, precision.dtype), copy=True)
    return operand if precision.scale == 1 else operand.div_(precision.scale), whole


def noise(precision: Precision, shape: tuple[int, int], device: torch.device) -> Tensor:
    """Makes an operand with all its bits in play, which draws more power than small integers do."""
    if precision.name in ("int8", "fp4"):
        return integers(precision, shape, device)[0]
    kind = torch.float64 if precision.name == "fp64" else torch.float32
    return torch.randn(shape, dtype=kind, device=device).to(getattr(torch, precision.dtype))


def _fp4(shape: tuple[int, int], device: torch.device) -> tuple[Tensor, Tensor]:
    """Draws from all 16 codes: a sign, then 0, 0.5, 1, 1.5, 2, 3, 4 or 6. Two go in a byte."""
    codes = torch.randint(0, 16, shape, dtype=torch.uint8, device=device)
    packed = (codes[:, 0::2] | codes[:, 1::2] << 4).view(torch.float4_e2m1fn_x2)
    size = (codes & 7).to(torch.int8)
    doubled = torch.where(size < 2, size, (2 + (size & 1)) << (size >> 1) >> 1)
    return packed, torch.where(codes > 7, -doubled, doubled)
