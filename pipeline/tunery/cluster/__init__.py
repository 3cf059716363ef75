"""Spreading jobs over devices, with or without Ray.

A `Pool` supplies `Worker`s, each of which is one device. The `Scheduler` feeds them from the `Backlog`, has `Health`
say which of them can be trusted, and has the `Ledger` follow each problem to its end.
"""
