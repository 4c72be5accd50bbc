"""Shares a host's GPUs among jobs.

`tenant` says whose a claim is, `ledger` stores it, `living` says whether it still counts, and `choice` picks its GPUs.
"""
