"""`best` over 10 million made-up results, beside the same question put directly to DuckDB on one compact file.

    python benchmarks/best_query.py

The store is filled in 1,000 writes, and merges them as it does in a run. Both sides open a connection, and fetch each
problem's winner from its latest race as an Arrow table.
"""

import tempfile
import time
from pathlib import Path

from tunery.store.databases import new_connection
from tunery.store.schema import table_of_columns
from tunery.store.store import Store

WRITES = 1000
ROWS = 10_000  # in each write
CANDIDATES = 25  # in each race
PROBLEMS = 100_000
ROUNDS = 5
CLOCKS = {"Wall time": time.perf_counter, "CPU time": time.process_time}
# The rows of one write, whose first row is number $1. Each problem is raced twice on each of two devices.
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


def fill(store):
    with new_connection() as db:
        for write in range(WRITES):
            batch = db.sql(BATCH, params=[write * ROWS]).to_arrow_table()
            # A table with all of the store's columns, in which the batch's then replace the empty ones.
            table = table_of_columns("results", {"place": range(ROWS)}, CONSTANTS)
            for name in batch.column_names:
                table = table.set_column(table.column_names.index(name), name, batch[name])
            store.append(results=table)


def query_store(store):
    # `Store.query` would have the advantage of a database that an earlier round has used.
    with store.connect() as db:
        return db.sql(BEST).to_arrow_table()


def query_file(path):
    with new_connection() as db:
        return db.sql(DIRECT, params=[path]).to_arrow_table()


def timed(query, source, times_s):
    """Return the query's rows, and add its time by each clock to the lists in `times_s`."""
    starts = {name: clock() for name, clock in CLOCKS.items()}
    rows = query(source)
    for name, clock in CLOCKS.items():
        times_s[name].append(clock() - starts[name])
    return rows


def main():
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder, "store"), create=True)
        fill(store)
        compact_file = str(Path(folder, "compact.parquet"))
        with store.connect() as db:
            db.table("stored_results").write_parquet(compact_file, compression="zstd")

        store_times_s = {name: [] for name in CLOCKS}
        file_times_s = {name: [] for name in CLOCKS}
        for _ in range(ROUNDS):
            store_rows = timed(query_store, store, store_times_s)
            file_rows = timed(query_file, compact_file, file_times_s)

    order = [("device", "ascending"), ("problem_id", "ascending")]
    assert store_rows.sort_by(order).equals(file_rows.sort_by(order))
    for name in CLOCKS:
        store_s = min(store_times_s[name])
        file_s = min(file_times_s[name])
        print(f"{name}: best {store_s:.2f} s, direct {file_s:.2f} s: {store_s / file_s:.2f}x")


if __name__ == "__main__":
    main()
