"""What a selector learns from: the deciding races of one build, and the imported records that serve it."""

import zlib
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from tunery.errors import InputError
from tunery.measure.jobs import SEARCH_PARAMS, SLOW
from tunery.runtime import Array
from tunery.selecting.sketches import Sketch, sketch_of
from tunery.store.chosen_builds import ChosenBuild
from tunery.store.deciding import IMPORTED_KEY, IMPORTED_ROWS, MEASURED_ROWS
from tunery.store.problem_texts import stored_problem

FOLDS = 10
# A loser that was screened out has no more samples than this.
_ROUGH_SAMPLES = 2
_FETCHED_ROWS = 10_000

# A skipped candidate without a time says nothing of its parameters. A measured race replaces the record of its key.
_ROWS = f"""
    CREATE OR REPLACE TEMP TABLE example_rows AS
    WITH measured AS MATERIALIZED (
        SELECT problem_id, find_key, perf_key, engine, solver, algorithm, params, workspace_bytes, is_default,
            status IN ('ok', 'skipped') AND found_at IS NULL AS is_sound,
            if(is_sound, if(skip_reason = '{SLOW}', rejected_ms, time_ms), NULL) AS time_ms,
            status <> 'ok' OR len(samples_ms) <= {_ROUGH_SAMPLES} AS is_rough,
            complete AND NOT is_narrowed(scope) AS is_whole, false AS is_imported
        FROM ({MEASURED_ROWS}) LEFT JOIN (
            SELECT problem_id, engine, solver, params, found_at FROM wrong_candidates
            WHERE (device, provider, build) = ($device, $provider, $build)
        ) USING (problem_id, engine, solver, params)
        WHERE solver <> '' AND params <> '{SEARCH_PARAMS}'
    ), imported AS (
        SELECT problem_id, find_key, perf_key, engine, solver, algorithm, coalesce(r.params, p.params) AS params,
            workspace_bytes, false AS is_default, true AS is_sound, if(status = 'ok', time_ms, NULL) AS time_ms,
            false AS is_rough, true AS is_whole, true AS is_imported
        FROM ({IMPORTED_ROWS}) r LEFT JOIN (
            SELECT perf_key, solver, min(params) AS params FROM parameters WHERE list_contains($devices, device)
            GROUP BY ALL
        ) p USING (perf_key, solver)
        WHERE problem_id NOT NULL AND {IMPORTED_KEY} NOT IN (SELECT {IMPORTED_KEY} FROM measured WHERE time_ms > 0)
    )
    SELECT *, dense_rank() OVER (ORDER BY problem_id, find_key, is_imported) - 1 AS example FROM (
        FROM (FROM measured UNION ALL FROM imported)
        QUALIFY max(time_ms) OVER (PARTITION BY problem_id, find_key, is_imported) > 0
    )"""
_PROBLEMS = """
    SELECT graph, find_key, perf_key, is_whole, is_imported
    FROM (SELECT DISTINCT ON (example) * FROM example_rows) LEFT JOIN (
        SELECT problem_id, best_graph(graph) AS graph FROM stored_problems WHERE graph NOT NULL GROUP BY ALL
    ) USING (problem_id) ORDER BY example"""
_SOLVERS = "SELECT solver, min(engine), min(algorithm) FROM example_rows GROUP BY ALL ORDER BY ALL"
_PARAMS = "SELECT DISTINCT params FROM example_rows WHERE params NOT NULL ORDER BY ALL"
_OUTCOMES = """
    SELECT example::INT AS example, (dense_rank() OVER (ORDER BY solver) - 1)::INT AS solver,
        if(params IS NULL, -1, dense_rank() OVER (ORDER BY params NULLS LAST) - 1)::INT AS params,
        if(time_ms > 0, time_ms, 'nan'::DOUBLE) AS time_ms, coalesce(workspace_bytes, 0) AS workspace_bytes,
        is_sound, coalesce(is_rough, false) AS is_rough, coalesce(is_default, false) AS is_default
    FROM example_rows ORDER BY ALL"""


class SolverName(NamedTuple):
    """A solver, with what a release's files need of it."""

    solver: str
    engine: str
    algorithm: str


@dataclass(frozen=True)
class Examples:
    """The problems of one kind, with what their candidates did. Both tables are arrays by the column's name."""

    kind: str
    traits: Sequence[tuple[str, ...]]
    solvers: Sequence[SolverName]
    params: Sequence[str]
    problems: dict[str, Array]
    """The fields of `Sketch`, `fold`, `is_whole` for a race that left nothing out, and `is_imported`."""
    outcomes: dict[str, Array]
    """The columns of `_OUTCOMES`, in the order of `example`, which is an index into `problems`."""

    def __len__(self) -> int:
        return len(self.problems["cost"])

    def where(self, is_kept: Array) -> "Examples":
        outcomes = _of_examples(self.outcomes, is_kept)
        problems = {name: column[is_kept] for name, column in self.problems.items()}
        return Examples(self.kind, self.traits, self.solvers, self.params, problems, outcomes)

    def sketch(self, index: int) -> Sketch:
        row = {name: column[index] for name, column in self.problems.items()}
        return Sketch(
            kind=self.kind,
            traits=self.traits[row["traits"]],
            sizes=tuple(row["sizes"].tolist()),
            features=row["features"].tolist(),
            layer=(row["layer"],),
            cost=float(row["cost"]),
            workspace_scales=tuple(row["workspace_scales"].tolist()),
        )


def _of_examples(outcomes: dict[str, Array], is_kept: Array) -> dict[str, Array]:
    rows = is_kept[outcomes["example"]]
    kept = {name: column[rows] for name, column in outcomes.items()}
    kept["example"] = (np.cumsum(is_kept) - 1)[kept["example"]]
    return kept


def layer_hash(sketch: Sketch) -> int:
    return zlib.crc32(repr(sketch.layer).encode())


@dataclass
class _Gathered:
    """One kind's problems while they are read. Flat arrays take a tenth of the memory of their sketches."""

    traits: dict[tuple[str, ...], int] = field(default_factory=dict)
    rows: list[tuple[int, int, int, float, bool, bool]] = field(default_factory=list)
    vectors: dict[str, "array[float]"] = field(default_factory=dict)

    def add(self, number: int, sketch: Sketch, is_whole: bool, is_imported: bool) -> None:
        traits = self.traits.setdefault(sketch.traits, len(self.traits))
        self.rows.append((number, traits, layer_hash(sketch), sketch.cost, is_whole, is_imported))
        for name in ("sizes", "features", "workspace_scales"):
            self.vectors.setdefault(name, array("f")).extend(getattr(sketch, name))

    def columns(self) -> dict[str, Array]:
        names = ("number", "traits", "layer", "cost", "is_whole", "is_imported")
        columns = dict(zip(names, map(np.array, zip(*self.rows, strict=True)), strict=True))
        return columns | {name: np.array(flat).reshape(len(self.rows), -1) for name, flat in self.vectors.items()}


def _problem_rows(db: duckdb.DuckDBPyConnection) -> Iterator[tuple[Any, ...]]:
    db.execute(_PROBLEMS)
    while rows := db.fetchmany(_FETCHED_ROWS):
        yield from rows


def _gather(db: duckdb.DuckDBPyConnection) -> dict[str, _Gathered]:
    by_kind: dict[str, _Gathered] = {}
    for number, (graph, find_key, perf_key, is_whole, is_imported) in enumerate(_problem_rows(db)):
        try:
            sketch = sketch_of(stored_problem(graph, find_key, perf_key))
        except InputError:
            continue  # publishing names a problem that cannot be read back
        by_kind.setdefault(sketch.kind, _Gathered()).add(number, sketch, is_whole, is_imported)
    return by_kind


def _assign_folds(kinds: Sequence[dict[str, Array]]) -> None:
    """Layers are dealt out in the order of their hashes, so that the folds are even however few there are."""
    layers = np.unique(np.concatenate([problems["layer"] for problems in kinds]))
    for problems in kinds:
        problems["fold"] = np.searchsorted(layers, problems["layer"]) % FOLDS


def read_examples(db: duckdb.DuckDBPyConnection, build: ChosenBuild) -> list[Examples]:
    """In the order of their kinds. Nothing in them depends on the order of the store's files."""
    db.execute(_ROWS, build.target.parameters | {"devices": build.import_names})
    by_kind = dict(sorted(_gather(db).items()))
    solvers = list(map(SolverName._make, db.execute(_SOLVERS).fetchall()))
    params = [text for (text,) in db.execute(_PARAMS).fetchall()]
    table: pa.Table = db.sql(_OUTCOMES).to_arrow_table()
    db.execute("DROP TABLE example_rows")
    if not by_kind:
        return []
    outcomes = {name: table[name].to_numpy() for name in table.column_names}
    found = []
    for kind, gathered in by_kind.items():
        problems = gathered.columns()
        is_of_kind = np.isin(np.arange(outcomes["example"][-1] + 1), problems.pop("number"))
        found.append(
            Examples(kind, list(gathered.traits), solvers, params, problems, _of_examples(outcomes, is_of_kind))
        )
    _assign_folds([examples.problems for examples in found])
    return found
