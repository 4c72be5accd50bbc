"""Whose process is it? A leftover needs proof that an ended job started it, and no sign that it is in use.

To audit a kill, read these in order. Each begins with its list of rules, and a report names the rule that decided.

    protections.py   what is never ended, whoever started it
    proofs.py        what proves that a CI job started a tree
    signs.py         what spares a tree that has such a proof
    unproven.py      what even `--scope all` spares of a tree that has none
    verdicts.py      applies the four lists

`ci/` has one file for each CI system. Nothing in this package reads the host or changes it.
"""
