"""Shares a host's GPUs among jobs. `tenant` says whose a claim is, `ledger` stores it, and `choice` picks its GPUs."""
