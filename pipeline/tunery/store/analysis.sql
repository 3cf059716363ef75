-- Views that answer questions. Times are added up only within one device, provider, build and method.

-- The standard error of a median, as a share of it. A median ignores outliers, so the slowest fifth of the samples
-- are clipped to the next one. The factor makes up for that, and for a median's erring more than a mean.
CREATE MACRO median_error(samples) AS if(
    len(samples) > 1,
    1.6 * list_stddev_samp([ln(least(x, list_sort(samples)[-1 - len(samples) // 5])) FOR x IN samples])
        / sqrt(len(samples)),
    0
);
-- By this factor a gain may be off, 19 times in 20. It takes the relative errors of the two times.
CREATE MACRO gain_margin(default_error, best_error) AS exp(2.3 * sqrt(default_error ** 2 + best_error ** 2));

-- The default's time is from the winner's own race. A default that wins gains exactly nothing.
CREATE VIEW gains WITH (defer_binding) AS
SELECT * EXCLUDE (margin, noise), gain / margin AS gain_low, gain * margin AS gain_high, noise FROM (
    SELECT b.device, b.provider, b.problem_id, b.find_key, coalesce(w.calls, 1) AS calls,
        d.solver AS default_solver, d.params AS default_params, d.time_ms AS default_ms,
        b.solver AS best_solver, b.params AS best_params, b.time_ms AS best_ms, d.time_ms / b.time_ms AS gain,
        if(b.is_default, 1, gain_margin(median_error(d.samples_ms), median_error(b.samples_ms))) AS margin, b.noise
    FROM best b
    JOIN (
        FROM stored_results ANTI JOIN wrong_candidates USING (device, provider, build, problem_id, engine, solver, params)
    ) d ON d.is_default AND d.status = 'ok' AND d.finished_at = b.finished_at
        AND d.device = b.device AND d.provider = b.provider AND d.problem_id = b.problem_id
        AND d.find_key IS NOT DISTINCT FROM b.find_key
    LEFT JOIN weights w ON w.problem_id = b.problem_id
);

-- The interquartile range as a share of the median.
CREATE MACRO spread(samples) AS if(len(samples) > 1,
    (list_aggregate(samples, 'quantile_cont', 0.75) - list_aggregate(samples, 'quantile_cont', 0.25))
    / list_median(samples), NULL);

-- The fallback is the fastest candidate of any solver but the winner's.
CREATE VIEW races WITH (defer_binding) AS
SELECT device, provider, build, method, source, problem_id, find_key,
    any_value(winner) AS best_solver,
    any_value(params) FILTER (rank = 1) AS best_params,
    any_value(time_ms) FILTER (rank = 1) AS best_ms,
    any_value(checked) FILTER (rank = 1) AS checked,
    any_value(solver) FILTER (is_default) AS default_solver,
    any_value(status) FILTER (is_default) AS default_status,
    any_value(time_ms) FILTER (is_default AND status = 'ok') AS default_ms,
    arg_min(solver, time_ms) FILTER (status = 'ok' AND solver <> winner) AS fallback_solver,
    min(time_ms) FILTER (status = 'ok' AND solver <> winner) AS fallback_ms,
    count(*) FILTER (solver <> '') AS candidates,
    count(*) FILTER (status NOT IN ('ok', 'skipped')) AS failures,
    any_value(median_error(samples_ms)) FILTER (rank = 1 AND NOT is_default) AS best_error,
    any_value(median_error(samples_ms)) FILTER (is_default AND rank > 1) AS default_error,
    any_value(noise) AS noise
FROM (
    SELECT *, max(if(rank = 1, solver, NULL)) OVER (PARTITION BY device, provider, problem_id, find_key) AS winner
    FROM latest
) GROUP BY ALL;

-- The find keys under which a workload's problems were read or raced, and not those that only an import has.
CREATE VIEW workload_keys WITH (defer_binding) AS
SELECT workload, problem_id, find_key, coalesce(find_key, problem_id) AS key, calls FROM workloads JOIN (
    SELECT problem_id, find_key FROM stored_problems WHERE graph NOT NULL
    UNION SELECT problem_id, find_key FROM stored_results WHERE source = 'measured'
) USING (problem_id);

-- The rows of the table that `raced` names, once for each workload, with their calls. Its column `edition` is a build or
-- a release, and tells apart the rows of one problem.
-- A measured race serves its own problem, and an imported record every problem of its key. A workload counts calls
-- by problem, so one that was raced under two keys gives half of them to each. The null workload is the whole store.
CREATE MACRO weighted_by_calls(raced) AS TABLE
WITH own AS MATERIALIZED (FROM query_table(raced)), shares AS (
    SELECT workload, device, provider, method, edition, r.problem_id, r.find_key,
        calls / count(*) OVER (PARTITION BY workload, device, provider, method, edition, k.problem_id) AS calls
    FROM own r JOIN workload_keys k ON k.key = coalesce(r.find_key, r.problem_id)
    WHERE source = 'imported' OR k.problem_id = r.problem_id
), counted AS (
    SELECT workload, device, provider, method, edition, problem_id, find_key, sum(calls) AS calls
    FROM shares GROUP BY ALL
    UNION ALL SELECT NULL, device, provider, method, edition, problem_id, find_key, coalesce(sum(calls), 1) FROM (
        FROM shares UNION ALL SELECT NULL, device, provider, method, edition, problem_id, find_key, NULL FROM own
    ) GROUP BY device, provider, method, edition, problem_id, find_key
)
SELECT workload, calls, r.* FROM own r JOIN counted c
ON c.device = r.device AND c.provider = r.provider AND c.method = r.method AND c.edition = r.edition
    AND c.problem_id = r.problem_id AND c.find_key IS NOT DISTINCT FROM r.find_key;

CREATE VIEW weighted_races WITH (defer_binding) AS
WITH by_build AS (SELECT *, build AS edition FROM races) SELECT * EXCLUDE (edition) FROM weighted_by_calls(by_build);

CREATE VIEW losses WITH (defer_binding) AS
SELECT * EXCLUDE (margin, noisy), default_ms - best_ms AS lost_ms, default_ms / best_ms AS gain,
    gain / margin AS gain_low, gain * margin AS gain_high, noisy
FROM (
    SELECT workload, device, provider, build, method, count(*) AS problems, count(best_ms) AS solved,
        count(default_ms) AS compared, count(*) FILTER (default_status NOT IN ('ok', 'skipped')) AS failed_defaults,
        sum(r.calls * r.best_ms) AS total_ms, sum(r.calls * r.default_ms) AS default_ms,
        sum(r.calls * r.best_ms) FILTER (r.default_ms NOT NULL) AS best_ms,
        gain_margin(
            sqrt(sum((r.calls * r.default_ms * coalesce(default_error, 0)) ** 2)) / sum(r.calls * r.default_ms),
            sqrt(sum((r.calls * r.best_ms * coalesce(best_error, 0)) ** 2) FILTER (r.default_ms NOT NULL))
                / sum(r.calls * r.best_ms) FILTER (r.default_ms NOT NULL)
        ) AS margin,
        count(noise) AS noisy
    FROM weighted_races r GROUP BY ALL
);

-- A row without a solver is about the problem itself.
CREATE VIEW solver_results WITH (defer_binding) AS
SELECT workload, w.device, w.provider, w.build, w.method, solver,
    count(DISTINCT (w.problem_id, w.find_key)) AS problems, count(*) AS candidates, count(*) FILTER (rank = 1) AS wins,
    count(*) FILTER (status NOT IN ('ok', 'skipped')) AS failures,
    count(*) FILTER (status = 'wrong_result') AS wrong_results, count(*) FILTER (status = 'skipped') AS skipped
FROM weighted_races w JOIN latest r ON r.device = w.device AND r.provider = w.provider
    AND r.problem_id = w.problem_id AND r.find_key IS NOT DISTINCT FROM w.find_key
WHERE solver <> '' GROUP BY ALL;

-- A default that ties keeps its win, so a fallback can be a little faster. That is no saving.
CREATE VIEW solver_worth WITH (defer_binding) AS
SELECT *, extra_ms / sum(won_ms) OVER (PARTITION BY workload, device, provider, build, method) AS extra_share FROM (
    SELECT workload, device, provider, build, method, best_solver AS solver, count(*) AS wins,
        count(*) FILTER (fallback_ms IS NULL) AS only_solver, sum(calls * best_ms) AS won_ms,
        sum(calls * greatest(fallback_ms - best_ms, 0)) AS extra_ms,
        exp(avg(ln(greatest(fallback_ms / best_ms, 1))) FILTER (fallback_ms NOT NULL)) AS slowdown
    FROM weighted_races WHERE best_ms NOT NULL GROUP BY ALL
);

CREATE VIEW throughput WITH (defer_binding) AS
SELECT device, provider, build, method, source, problem_id, b.find_key, op, dtype, solver, time_ms, flops, bytes,
    flops / bytes AS flops_per_byte, 1e3 * flops / time_ms AS flops_per_s, 1e3 * bytes / time_ms AS bytes_per_s
FROM best b JOIN (SELECT DISTINCT problem_id, op, dtype, flops, bytes FROM stored_problems) USING (problem_id);

-- `held` names a table of device, provider, key and source. A key is null where nothing is held.
CREATE MACRO keys_covered_by(held) AS TABLE
SELECT workload, device, provider, problem_id, find_key,
    calls / count(*) OVER (PARTITION BY workload, device, provider, problem_id) AS calls, source
FROM (SELECT DISTINCT device, provider FROM query_table(held)) CROSS JOIN workload_keys
LEFT JOIN (
    SELECT device, provider, key, if(bool_or(source = 'measured'), 'measured', 'imported') AS source
    FROM query_table(held) GROUP BY ALL
) USING (device, provider, key);

CREATE MACRO coverage_of(covered_keys) AS TABLE
SELECT workload, device, provider, count(*) AS problems, count(source) AS covered,
    count(*) FILTER (source = 'measured') AS measured,
    coalesce(sum(calls) FILTER (source NOT NULL), 0) / sum(calls) AS call_share
FROM query_table(covered_keys) GROUP BY ALL;

-- As in a release, a file that was imported for an architecture and CU count serves every such product.
CREATE VIEW key_coverage WITH (defer_binding) AS
WITH held AS (
    SELECT d.device, provider, if(status = 'ok', coalesce(find_key, problem_id), NULL) AS key, source
    FROM latest r JOIN devices d ON r.device = d.device OR (source = 'imported' AND r.device = d.db_name)
    WHERE place = 1
) FROM keys_covered_by(held);

CREATE VIEW coverage WITH (defer_binding) AS FROM coverage_of(key_coverage);

-- DuckDB takes a file's name for a pattern.
CREATE MACRO literal_path(path) AS regexp_replace(path, '([*?[])', '[\1]', 'g');

CREATE MACRO release_key_coverage(release) AS TABLE
WITH held AS (
    SELECT parse_path(filename)[-2] AS device, provider, coalesce(find_key, problem_id) AS key, source
    FROM read_parquet(literal_path(release) || '/*/plans.parquet', filename = true, hive_partitioning = false)
    WHERE rank = 1
) FROM keys_covered_by(held);

CREATE MACRO release_coverage(release) AS TABLE
WITH covered AS (FROM release_key_coverage(release)) FROM coverage_of(covered);

CREATE MACRO winners_of_run(run) AS TABLE
SELECT device, provider, build, method, problem_id, find_key, status,
    if(status = 'ok', solver, NULL) AS solver, if(status = 'ok', params, NULL) AS params, time_ms
FROM stored_results WHERE run_id = run AND place = 1
QUALIFY row_number() OVER (
    PARTITION BY device, provider, build, method, problem_id, find_key
    ORDER BY precedence(source, complete, finished_at, scope) DESC
) = 1;

-- Builds may differ, since that is often the question. Times of different methods are never paired.
CREATE MACRO run_against_run(old_run, new_run) AS TABLE
SELECT coalesce(a.device, b.device) AS device, coalesce(a.provider, b.provider) AS provider,
    coalesce(a.method, b.method) AS method, coalesce(a.problem_id, b.problem_id) AS problem_id,
    coalesce(a.find_key, b.find_key) AS find_key,
    a.build AS old_build, a.status AS old_status, a.solver AS old_solver, a.params AS old_params, a.time_ms AS old_ms,
    b.build AS new_build, b.status AS new_status, b.solver AS new_solver, b.params AS new_params, b.time_ms AS new_ms,
    a.time_ms / b.time_ms AS speedup
FROM winners_of_run(old_run) a FULL JOIN winners_of_run(new_run) b
ON a.device = b.device AND a.provider = b.provider AND a.method = b.method AND a.problem_id = b.problem_id
    AND a.find_key IS NOT DISTINCT FROM b.find_key;

-- Each side's winner is that of its own race. A made-up time gives no ratio.
CREATE VIEW device_against_device WITH (defer_binding) AS
SELECT a.problem_id, a.find_key,
    a.device AS a_device, a.provider AS a_provider, a.build AS a_build, a.method AS a_method,
    a.solver AS a_solver, a.time_ms AS a_ms,
    b.device AS b_device, b.provider AS b_provider, b.build AS b_build, b.method AS b_method,
    b.solver AS b_solver, b.time_ms AS b_ms,
    if(a.method LIKE 'synthetic%' OR b.method LIKE 'synthetic%', NULL, a.time_ms / b.time_ms) AS speedup
FROM best a JOIN best b ON coalesce(a.find_key, a.problem_id) = coalesce(b.find_key, b.problem_id)
WHERE a.device <> b.device AND (a.problem_id = b.problem_id OR 'imported' IN (a.source, b.source));
