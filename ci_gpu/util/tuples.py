"""`typing.NamedTuple`, without its compiling of every annotation, which costs a clean run 6 ms."""

from __future__ import annotations

from collections import namedtuple
from typing import TYPE_CHECKING

__all__ = ["NamedTuple"]

if TYPE_CHECKING:
    from typing import NamedTuple
else:

    class _MakesNamedTuples(type):
        def __new__(cls, name, bases, body):
            declared = super().__new__(cls, name, (), body)
            if not bases:
                return declared
            fields = declared.__annotations__
            made = namedtuple(name, fields, defaults=[body[each] for each in fields if each in body])
            for member in body.keys() - fields.keys():
                setattr(made, member, body[member])
            made.__annotations__ = fields
            return made

    class NamedTuple(metaclass=_MakesNamedTuples):
        """A subclass becomes a named tuple of its annotated fields, with its methods."""
