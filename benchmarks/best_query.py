"""`best` over 10 million made-up results, beside the same question put directly to DuckDB on one compact file.

    python benchmarks/best_query.py

The store is filled in 1,000 writes, and merges them as it does in a run. Both sides open a connection, and fetch each
problem's winner from its latest race as an Arrow table.
"""

import tempfile
import time
from pathlib import Path

from tunery.store.schema import table_of_columns
from tunery.store.store import Store, new_connection

WRITES, ROWS, CANDIDATES, PROBLEMS = 1000, 10_000, 25, 100_000
BATCH = f"""
    SELECT 'run' || race // 50000 AS run_id, 'device' || race // {PROBLEMS} % 2 AS device,
        md5((race % {PROBLEMS})::TEXT)[:16] AS problem_id, race % {PROBLEMS} || '-56-56-3x3-64-NCHW-FP32-F' AS find_key,
        TIMESTAMP '2026-01-01' + to_seconds(race) AS finished_at, 1 + i % {CANDIDATES} AS place,
        'Solver' || hash(i) % 40 AS solver, hash(i + 1) % 999 || ',16,4' AS params,
        place + hash(i) % 9999 / 9999 AS time_ms,
        [time_ms + x * random() / 100 FOR x IN range(5)] AS samples_ms
    FROM (SELECT range AS i, range // {CANDIDATES} AS race FROM range($1, $1 + {ROWS}))"""
CONSTANTS = {"provider": "miopen", "source": "measured", "complete": True, "status": "ok", "engine": "MIOPEN_ENGINE"}
BEST = "SELECT device, provider, problem_id, solver, params, time_ms FROM best"
DIRECT = """
    SELECT device, provider, problem_id, arg_max(solver, finished_at) AS solver, arg_max(params, finished_at) AS params,
        arg_max(time_ms, finished_at) AS time_ms
    FROM read_parquet(?) WHERE place = 1 AND status = 'ok' GROUP BY device, provider, problem_id, find_key"""


def main():
    with tempfile.TemporaryDirectory() as folder, new_connection() as db:
        store, compact = Store(Path(folder, "store"), create=True), str(Path(folder, "compact.parquet"))
        for write in range(WRITES):
            batch = db.sql(BATCH, params=[write * ROWS]).to_arrow_table()
            table = table_of_columns("results", {"place": range(ROWS)}, CONSTANTS)
            for name in batch.column_names:
                table = table.set_column(table.column_names.index(name), name, batch[name])
            store.append(results=table)
        with store.connect() as views:
            views.table("stored_results").write_parquet(compact, compression="zstd")

        def direct():
            with new_connection() as plain:
                return plain.sql(DIRECT, params=[compact]).to_arrow_table()

        ways, seconds, tables = {"best": lambda: store.query(BEST), "direct": direct}, {}, {}
        for name, way in [*ways.items()] * 5:
            began = time.perf_counter()
            tables[name] = way()
            seconds[name] = min(seconds.get(name, 1e9), time.perf_counter() - began)
        order = [("device", "ascending"), ("problem_id", "ascending")]
        assert tables["best"].sort_by(order).equals(tables["direct"].sort_by(order))
        ratio = seconds["best"] / seconds["direct"]
        print(f"best {seconds['best']:.2f} s, direct {seconds['direct']:.2f} s: {ratio:.2f}x")


if __name__ == "__main__":
    main()
