"""Translates PTX to C, one statement at a time. It knows only what the probe's kernel uses, and refuses the rest."""

from __future__ import annotations

import json
import re

TYPES = {"pred": "_Bool", "b32": "uint32_t", "u32": "uint32_t", "b64": "uint64_t", "u64": "uint64_t"}
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
INSTRUCTIONS = {
    "mov.u32": "{0} = {1}",
    "cvta.to.global.u64": "{0} = {1}",
    "add.u64": "{0} = {1} + {2}",
    "xor.b32": "{0} = {1} ^ {2}",
    "mad.lo.u32": "{0} = {1} * {2} + {3}",
    "mul.wide.u32": "{0} = (uint64_t){1} * {2}",
    "ld.param.u32": "{0} = *(uint32_t *)parameters[{1}]",
    "ld.param.u64": "{0} = *(uint64_t *)parameters[{1}]",
    "ld.global.u32": "{0} = load(gpu, {1})",
    "st.global.u32": "store(gpu, {0}, {1})",
    "red.global.add.u32": "store(gpu, {0}, load(gpu, {0}) + {1})",
    "bra": "goto {0}",
    "ret": "return",
    **{
        f"setp.{name}.u{bits}": f"{{0}} = {{1}} {sign} {{2}}" for name, sign in COMPARISONS.items() for bits in (32, 64)
    },
}


def translate(ptx: str, shipped: str) -> str:
    """The C runs `ptx` for a module whose text is `shipped`. The two differ only for a mutant."""
    entry, parameters, body = re.search(r"(?s)\.entry (\w+)\((.*?)\)\s*\{(.*)\}", ptx).groups()
    statements = "".join(f"    {_statement(text.strip())};\n" for text in body.split(";") if text.strip())
    return f"""\
#define SHIPPED_PTX {json.dumps(shipped)}
#define ENTRY "{entry}"
enum {{ {", ".join(each.split()[-1] for each in parameters.split(","))} }};
static inline void run_thread(Gpu *gpu, void **parameters, uint32_t r_ctaid_x, uint32_t r_ntid_x, uint32_t r_tid_x) {{
{statements}}}
"""


def _statement(text: str) -> str:
    label, guard, name, rest = re.fullmatch(r"(\w+:)?\s*(?:@(\S+) )?(\S+) ?(.*)", text).groups("")
    if name == ".reg":
        kind, registers = rest.split(maxsplit=1)
        return f"{TYPES[kind[1:]]} {_operand(registers)}"
    condition = f"if ({_operand(guard)}) " if guard else ""
    return label + condition + INSTRUCTIONS[name].format(*map(_operand, rest.split(", ")))


def _operand(text: str) -> str:
    return text.strip("[]").replace("%", "r_").replace(".", "_")
