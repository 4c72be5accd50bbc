"""Times and sizes, as people type them."""

import pytest

from ci_gpu.config import parsing


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("1.5s", 1.5), ("500ms", 0.5), ("2m", 120), ("2 MIN", 120), ("1h 30m", 5400)]
)
def test_times(text, seconds):
    assert parsing.seconds(text) == seconds


@pytest.mark.parametrize(
    ("text", "mib"), [("500", 500), ("500MiB", 500), ("2GiB", 2048), ("2 g", 2048), ("1 GB", 1e9 / 2**20)]
)
def test_sizes(text, mib):
    assert parsing.mebibytes(text) == mib


@pytest.mark.parametrize("parse", [parsing.seconds, parsing.mebibytes])
@pytest.mark.parametrize("text", ["-1", "1,5", "1 30", "1m 30", "2 parsecs", "m", "nan", "inf", "1e99"])
def test_what_is_ambiguous_or_no_quantity_is_refused(parse, text):
    with pytest.raises(ValueError, match="expected a"):
        parse(text)
