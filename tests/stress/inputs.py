"""Seeded sources of input that is nearly right."""

import copy

from hypothesis import settings
from hypothesis import strategies as st

seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)
ODD = (" ", "\n", "\r", "\t", "\udcff", "\u2028", "²", "٣", "-1", "0", "9" * 400, "9" * 5000, "nan", "inf", "1e999")
junk = st.sampled_from(
    [None, True, -1, 0, 1.5, 10**400, float("nan"), float("inf"), "", "x\n::y", [], [1], {}, {"": 1}]
)


def made_of(*pieces, most=8):
    """Text from a format's own pieces, and from what trips parsers up."""
    piece = st.one_of(st.sampled_from(pieces), st.sampled_from(pieces), st.sampled_from(ODD), st.text(max_size=2))
    return st.lists(piece, max_size=most).map("".join)


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


@st.composite
def damaged(draw, document):
    """A JSON document with one value missing, or of another type."""
    document = copy.deepcopy(document)
    places = list(_places(document))
    parent, key = places[draw(st.integers(0, len(places) - 1))]
    if draw(st.integers(0, 5)):
        parent[key] = draw(junk)
    else:
        del parent[key]
    return document
