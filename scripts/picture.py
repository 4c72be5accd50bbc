"""Makes docs/summary.png from a run on a simulated node: `python -m scripts.picture`, as root.

Needs cmark-gfm, which is GitHub's own renderer, and chromium with an emoji font.
"""

import struct
import subprocess
import tempfile
from pathlib import Path

from tests.sim import CHECKOUT, CI, Node

STYLE = """
body { font: 14px/1.5 "Liberation Sans", sans-serif; color: #1f2328; margin: 20px }
table { border-collapse: collapse; margin: 16px 0 }
td, th { border: 1px solid #d1d9e0; padding: 5px 11px }
tr:nth-child(2n) td { background: #f6f8fa }
code { font: 12px "DejaVu Sans Mono", monospace; background: #818b981f; padding: 2px 4px; border-radius: 5px }
a { color: #0969da }
"""

with Node() as node:
    gpus, runner = node.nvidia(4), node.runner()
    for gpu in gpus:
        gpu.be_healthy()
    gpus[3].answer("DeviceGetRemappedRows", struct.pack("4I", 0, 4, 1, 0))
    runner.leftover(gpus[0], 40_000, "python3 train.py --hf-token hf_secret")
    runner.leftover(gpus[1], 72_000, "vllm serve llama")
    node.login(CI).start("nvtop").watch(gpus[2])
    summary = runner.job().tool("run --min-gpus 3").summary

with tempfile.TemporaryDirectory() as folder:
    body = subprocess.check_output(["cmark-gfm", "--unsafe", "--extension", "table"], input=summary, encoding="utf-8")
    Path(folder, "page.html").write_text(f"<!doctype html><meta charset=utf-8><style>{STYLE}</style>{body}", "utf-8")
    browser = ["chromium", "--headless", "--no-sandbox", "--hide-scrollbars", f"--user-data-dir={folder}"]
    picture = [f"--screenshot={CHECKOUT}/docs/summary.png", "--window-size=1200,620"]
    subprocess.run([*browser, *picture, f"file://{folder}/page.html"], check=True, capture_output=True)
