import html
import re
from xml.etree import ElementTree

from hypothesis import given, settings
from hypothesis import strategies as st

from ci_gpu.model.findings import Code, Finding, Level, Reason
from ci_gpu.model.report import Report, Stage, sanitised
from ci_gpu.report.formats import github, junit, summary
from ci_gpu.util.sanitise import sanitise

seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)
PIECES = [
    "##[",
    "#",
    "::",
    ":",
    " ",
    "\r",
    "\n",
    "\x1b[2J",
    "\udcff",
    "\u2028",
    "\u202e",
    "%0A",
    "]]>",
    "<b>",
    "|",
    "`",
]
hostile = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=12).map("".join)


def report_of(*findings):
    return sanitised(Report("run", "host", "failed", "", 1, "", stages=(Stage("preflight", 0, findings),)))


@seeded
@given(hostile)
def test_sanitised_text_is_one_printable_line_and_no_command(words):
    safe = sanitise(words)
    assert safe.isprintable()
    assert "##[" not in safe
    assert not safe.lstrip().startswith("::")


def test_ordinary_text_is_left_alone():
    assert sanitise("VLLM::EngineCore träin.py 训练") == "VLLM::EngineCore träin.py 训练"


@seeded
@given(hostile)
def test_markdown_shows_the_text_and_nothing_else(words):
    escaped = summary.escape(sanitise(words))
    assert html.unescape(escaped) == sanitise(words)
    assert not re.search(r"[<>|`*\[\]\\]", escaped)


@seeded
@given(hostile)
def test_junit_carries_any_message_as_a_failure(words):
    report = report_of(Finding(Code.GPU_BUSY, words, Level.ERROR, f"x{words}x"))
    failure = ElementTree.fromstring(junit.render(report).encode()).find(".//failure")
    assert failure.get("message") == failure.text == sanitise(f"x{words}x")


def test_junit_names_are_unique():
    document = ElementTree.fromstring(
        junit.render(report_of(*[Finding(Code.GPU_BUSY, "same", Level.WARNING, "x")] * 3)).encode()
    )
    assert len({case.get("name") for case in document.iter("testcase")}) == 3


def test_annotations_keep_the_worst_and_their_remedies_within_the_limits():
    mild = [Finding(Code.GPU_BUSY, f"GPU {n}", Level.ERROR, "x" * 9000, "Wait.", Reason.BUSY) for n in range(30)]
    lines = list(
        github.annotate(
            report_of(*mild, Finding(Code.GPU_BUSY, "GPU 30", Level.ERROR, "Lost.", "Reboot.", Reason.HARDWARE))
        )
    )
    assert len(lines) == 10
    assert lines[0].endswith("::Lost. Reboot.")
    assert lines[1].endswith("Wait.")
    assert "22 more" in lines[-1]
    assert max(map(len, lines)) <= 4096


def test_a_huge_summary_stays_under_the_limit_with_the_verdict_on_top():
    page = summary.render(report_of(*[Finding(Code.GPU_BUSY, "x", Level.ERROR, "<" * 9000)] * 500))
    assert len(page.encode()) < 1 << 20
    assert "failed" in page.splitlines()[0]
