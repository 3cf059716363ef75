"""What an import of many nodes' records has found: the nodes that stand out, and the keys on which nodes disagree."""

from typing import NamedTuple

import duckdb


class OutlierNode(NamedTuple):
    """A node whose imported times are far from those of the others."""

    device: str
    host: str
    gpu: str | None
    slowdown: float
    """Its times as a multiple of the usual ones. Below 1, it is faster."""


class Disagreement(NamedTuple):
    """A key whose pooled winner loses on some node, by more than the noise."""

    device: str
    key: str
    solver: str
    """The pooled winner."""
    nodes: int
    """How many have a time for the key."""
    dissenters: int
    """On how many it loses."""
    rival: str
    """The solver that beats it by the most."""
    factor: float
    """How many times as fast the rival is there."""


_OUTLIERS = """
    WITH members AS NOT MATERIALIZED (FROM pool_members WHERE run_id = $run_id), times AS (FROM compared_times(members))
    SELECT device, host, gpu, slowdown FROM node_slowdowns(times) WHERE is_outlier(slowdown)
    ORDER BY slowdown DESC, device, host, gpu"""
_DISAGREEMENTS = """
    WITH members AS NOT MATERIALIZED (FROM pool_members WHERE run_id = $run_id)
    SELECT device, coalesce(find_key, problem_id) AS key, solver, nodes, dissenters, rival, factor
    FROM disagreements_among(members) ORDER BY factor DESC, device, key"""
_WITHDRAWN_BEFORE = """
    SELECT DISTINCT concat_ws(' ', w.host, w.gpu) FROM withdrawn_cards w
    SEMI JOIN (FROM pool_members WHERE run_id = $run_id) m ON m.host = w.host AND (w.gpu IS NULL OR m.gpu = w.gpu)
    WHERE in_force ORDER BY ALL"""


def outlier_nodes(db: duckdb.DuckDBPyConnection, run_id: str) -> list[OutlierNode]:
    """Those of one import, the slowest first."""
    return [OutlierNode(*row) for row in db.execute(_OUTLIERS, {"run_id": run_id}).fetchall()]


def disagreements(db: duckdb.DuckDBPyConnection, run_id: str) -> list[Disagreement]:
    """Those of one import, the widest first."""
    return [Disagreement(*row) for row in db.execute(_DISAGREEMENTS, {"run_id": run_id}).fetchall()]


def withdrawn_before(db: duckdb.DuckDBPyConnection, run_id: str) -> list[str]:
    """The nodes of one import whose earlier results are withdrawn."""
    return [name for (name,) in db.execute(_WITHDRAWN_BEFORE, {"run_id": run_id}).fetchall()]
