"""Fills memory with a pattern that depends on the address, then with its complement, and reads each back."""

from __future__ import annotations

import torch

from ci_gpu.burn.worker.proof import WrongResultError

BLOCK_BYTES = 128 << 20
STRIDE = 0x9E3779B97F4A7C15 - (1 << 64)  # odd, so no two words are alike; irregular, so all their bits vary


class Pattern:
    """A pattern holds blocks of memory in which each word has a value of its own."""

    def __init__(self, size: int, device: torch.device) -> None:
        words = min(BLOCK_BYTES, size) // 8
        self._base = torch.arange(words, device=device) * STRIDE
        self._inverted = False
        starts = range(0, size // 8, words)
        self._offsets = [(start * STRIDE + (1 << 63)) % (1 << 64) - (1 << 63) for start in starts]
        # All is written before any is read, so that two addresses with one cell show.
        self.blocks = [self._base[: size // 8 - start] + offset for start, offset in zip(starts, self._offsets)]

    def check(self) -> None:
        """Raises WrongResultError if a word does not hold what was written."""
        wrong = torch.zeros((), dtype=torch.int64, device=self._base.device)
        for block, offset in zip(self.blocks, self._offsets):
            base = self._base[: len(block)]
            # The complement of base + offset is ~offset - base.
            wrong += ((block + base != ~offset) if self._inverted else (block - base != offset)).sum()
        if count := int(wrong):
            raise WrongResultError(f"{count} words of memory do not hold what was written")

    def invert(self) -> None:
        for block in self.blocks:
            block.bitwise_not_()
        self._inverted = not self._inverted

    def release(self, size: int) -> None:
        """Frees at least so many bytes, if it has them. The rest keeps its pattern through the load."""
        while self.blocks and size > 0:
            size -= self.blocks.pop().numel() * 8
