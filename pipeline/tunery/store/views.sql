-- Tunery's views. In a stock DuckDB, from inside the store's folder:  duckdb -init views.sql
-- Every connection creates them all, so they are bound only when used.

SET VARIABLE catalog = coalesce(getvariable('catalog'), (SELECT tables FROM read_json('catalog.json')));
CREATE VIEW stored_runs WITH (defer_binding) AS
FROM read_parquet(getvariable('catalog').runs, hive_partitioning = false);
CREATE VIEW stored_builds WITH (defer_binding) AS
FROM read_parquet(getvariable('catalog').builds, hive_partitioning = false);
CREATE VIEW stored_problems WITH (defer_binding) AS
FROM read_parquet(getvariable('catalog').problems, hive_partitioning = false);
CREATE VIEW stored_workloads WITH (defer_binding) AS
FROM read_parquet(getvariable('catalog').workloads, hive_partitioning = false);
CREATE VIEW stored_results WITH (defer_binding) AS
FROM read_parquet(getvariable('catalog').results, hive_partitioning = false);
CREATE VIEW stored_withdrawn WITH (defer_binding) AS
FROM read_parquet(getvariable('catalog').withdrawn, hive_partitioning = false);
CREATE VIEW stored_benched WITH (defer_binding) AS
FROM read_parquet(getvariable('catalog').benched, hive_partitioning = false);
CREATE VIEW stored_retimed WITH (defer_binding) AS
FROM read_parquet(getvariable('catalog').retimed, hive_partitioning = false);

CREATE VIEW runs WITH (defer_binding) AS
SELECT DISTINCT ON (run_id)
    run_id, kind, status, started_at,
    min(recorded_at) FILTER (status IN ('finished', 'failed', 'interrupted')) OVER (PARTITION BY run_id) AS finished_at,
    inputs, settings, tunery_version
FROM stored_runs ORDER BY run_id, recorded_at DESC;

CREATE VIEW devices WITH (defer_binding) AS
SELECT DISTINCT ON (device) device, product, vendor, arch, compute_units, db_name, synthetic
FROM stored_builds ORDER BY device, source = 'measured' DESC, recorded_at DESC;

CREATE VIEW builds WITH (defer_binding) AS
SELECT device, provider, source, build, method, arg_max(facts, recorded_at) AS facts,
    arg_max(files, recorded_at) AS files, max(recorded_at) AS last_seen
FROM stored_builds GROUP BY ALL;

CREATE VIEW problems WITH (defer_binding) AS
SELECT DISTINCT ON (problem_id) * FROM stored_problems ORDER BY problem_id, graph IS NULL, find_key;

-- Reading a workload again replaces it.
CREATE VIEW workloads WITH (defer_binding) AS
SELECT workload, problem_id, calls FROM stored_workloads ANTI JOIN (FROM runs WHERE status = 'withdrawn') USING (run_id)
QUALIFY recorded_at = max(recorded_at) OVER (PARTITION BY workload);

CREATE VIEW weights WITH (defer_binding) AS SELECT problem_id, sum(calls)::BIGINT AS calls FROM workloads GROUP BY ALL;

-- Imported perf-db entries.
CREATE VIEW parameters WITH (defer_binding) AS
SELECT device, perf_key, solver, arg_max(params, finished_at) AS params
FROM stored_results WHERE status = 'params_only' GROUP BY ALL;

-- A find-db has no parameters, so its rows take those of the perf-db entry for their key.
-- The `message` of an imported row is no message, but the entry as its file spells it.
CREATE VIEW results WITH (defer_binding) AS
SELECT r.* REPLACE (coalesce(r.params, p.params) AS params, if(r.source = 'imported', NULL, r.message) AS message),
    if(r.status = 'ok', r.place, NULL) AS rank
FROM stored_results r LEFT JOIN parameters p USING (device, perf_key, solver);

-- The race that decides each problem: measured before imported, complete before cut short, then the latest.
CREATE MACRO precedence(source, complete, finished_at) AS
    epoch_us(finished_at) + (complete::BIGINT << 60) + ((source = 'measured')::BIGINT << 61);

CREATE VIEW deciding_races WITH (defer_binding) AS
SELECT device, provider, problem_id, find_key, max(precedence(source, complete, finished_at)) AS precedence
FROM stored_results WHERE place = 1 GROUP BY ALL;

CREATE VIEW latest WITH (defer_binding) AS
SELECT r.* FROM results r SEMI JOIN deciding_races d
ON r.device = d.device AND r.provider = d.provider AND r.problem_id = d.problem_id
    AND r.find_key IS NOT DISTINCT FROM d.find_key AND precedence(r.source, r.complete, r.finished_at) = d.precedence
WHERE r.place IS NOT NULL;

CREATE VIEW best WITH (defer_binding) AS FROM latest WHERE place = 1 AND status = 'ok';
