-- Tunery's views. In a stock DuckDB, from inside the store's folder:  duckdb -init views.sql
-- Every connection creates them all, so they are bound only when used.

SET VARIABLE catalog = coalesce(getvariable('catalog'), (SELECT tables FROM read_json('catalog.json')));
-- Files of format 1 lack these.
CREATE VIEW newer_result_columns AS
SELECT NULL::TEXT AS check_level, NULL::TEXT AS failed_check, NULL::DOUBLE AS rejected_ms, NULL::TEXT AS noise,
    NULL::TEXT AS skip_reason, NULL::TEXT AS checked_against, NULL::TEXT AS host, NULL::TEXT AS gpu
WHERE false;
CREATE VIEW stored_runs WITH (defer_binding) AS
FROM read_parquet(getvariable('catalog').runs, hive_partitioning = false);
CREATE VIEW stored_builds WITH (defer_binding) AS
FROM read_parquet(getvariable('catalog').builds, hive_partitioning = false);
CREATE VIEW stored_problems WITH (defer_binding) AS
FROM read_parquet(getvariable('catalog').problems, hive_partitioning = false);
CREATE VIEW stored_consumers WITH (defer_binding) AS
FROM read_parquet(getvariable('catalog').consumers, hive_partitioning = false);
CREATE VIEW stored_keys WITH (defer_binding) AS
FROM read_parquet(getvariable('catalog').keys, hive_partitioning = false);
CREATE VIEW stored_workloads WITH (defer_binding) AS
FROM read_parquet(getvariable('catalog').workloads, hive_partitioning = false);
CREATE VIEW stored_results WITH (defer_binding) AS
FROM read_parquet(getvariable('catalog').results, hive_partitioning = false, union_by_name = true)
UNION ALL BY NAME FROM newer_result_columns;
CREATE VIEW stored_withdrawn WITH (defer_binding) AS
FROM read_parquet(getvariable('catalog').withdrawn, hive_partitioning = false, union_by_name = true)
UNION ALL BY NAME FROM newer_result_columns;
CREATE VIEW stored_benched WITH (defer_binding) AS
FROM read_parquet(getvariable('catalog').benched, hive_partitioning = false, union_by_name = true)
UNION ALL BY NAME FROM newer_result_columns;
CREATE VIEW stored_barred WITH (defer_binding) AS
FROM read_parquet(getvariable('catalog').barred, hive_partitioning = false, union_by_name = true)
UNION ALL BY NAME FROM newer_result_columns;
CREATE VIEW stored_retimed WITH (defer_binding) AS
FROM read_parquet(getvariable('catalog').retimed, hive_partitioning = false, union_by_name = true)
UNION ALL BY NAME FROM newer_result_columns;
CREATE VIEW stored_predicted WITH (defer_binding) AS
FROM read_parquet(getvariable('catalog').predicted, hive_partitioning = false);
CREATE VIEW stored_compiled WITH (defer_binding) AS
FROM read_parquet(getvariable('catalog').compiled, hive_partitioning = false);

CREATE VIEW runs WITH (defer_binding) AS
SELECT DISTINCT ON (run_id)
    run_id, kind, status, started_at,
    min(recorded_at) FILTER (status IN ('finished', 'failed', 'interrupted')) OVER (PARTITION BY run_id) AS finished_at,
    inputs, settings, tunery_version
FROM stored_runs ORDER BY run_id, recorded_at DESC;

CREATE VIEW devices WITH (defer_binding) AS
SELECT DISTINCT ON (device) device, product, vendor, arch, compute_units, db_name, synthetic
FROM stored_builds ORDER BY device, source = 'measured' DESC, recorded_at DESC;

-- `consumers` is null for a provider that names none.
CREATE VIEW builds WITH (defer_binding) AS
SELECT device, provider, source, build, method, arg_max(facts, recorded_at) AS facts,
    arg_max(files, recorded_at) AS files, max(recorded_at) AS last_seen,
    arg_max_null(consumers, recorded_at) AS consumers
FROM stored_builds LEFT JOIN stored_consumers USING (run_id, device, provider, build, recorded_at) GROUP BY ALL;

-- Of a problem's rows, the lowest number marks the best. A graph in Tunery's own form replaces one that version 0.2
-- stored incompletely, and an imported row may have no graph at all.
CREATE MACRO graph_order(graph) AS CASE WHEN graph IS NULL THEN 3 WHEN graph LIKE '{"tunery":%' THEN 1 ELSE 2 END;
CREATE MACRO best_graph(graph) AS arg_min(graph, (graph_order(graph), graph));

CREATE VIEW problems WITH (defer_binding) AS
SELECT DISTINCT ON (problem_id) * FROM stored_problems ORDER BY problem_id, graph_order(graph), find_key;

-- The keys of consumer plug-ins. Find keys and perf keys are columns of `problems` and `results`.
CREATE VIEW keys WITH (defer_binding) AS SELECT DISTINCT * FROM stored_keys;

-- Reading a workload again replaces it.
CREATE VIEW workloads WITH (defer_binding) AS
SELECT workload, problem_id, calls FROM stored_workloads ANTI JOIN (FROM runs WHERE status = 'withdrawn') USING (run_id)
QUALIFY recorded_at = max(recorded_at) OVER (PARTITION BY workload);

CREATE VIEW weights WITH (defer_binding) AS SELECT problem_id, sum(calls)::BIGINT AS calls FROM workloads GROUP BY ALL;

-- Imported parameters, which have no times.
CREATE VIEW parameters WITH (defer_binding) AS
SELECT device, perf_key, solver, arg_max(params, finished_at) AS params
FROM stored_results WHERE status = 'params_only' GROUP BY ALL;

-- An imported time that came without parameters takes those that were imported for its perf key.
-- The `message` of an imported row is no message, but the entry as its file spells it.
-- Rows of format 1 had the one check that there was then, which is called `basic`.
CREATE VIEW results WITH (defer_binding) AS
SELECT r.* EXCLUDE (check_level, failed_check, rejected_ms, noise, skip_reason, checked_against, host, gpu)
    REPLACE (coalesce(r.params, p.params) AS params, if(r.source = 'imported', NULL, r.message) AS message),
    if(r.status = 'ok', r.place, NULL) AS rank,
    coalesce(check_level, if(checked OR status = 'wrong_result', 'basic', NULL)) AS check_level,
    failed_check, rejected_ms, noise, skip_reason,
    coalesce(checked_against, if(checked OR status = 'wrong_result', 'reference', NULL)) AS checked_against,
    host, gpu
-- The condition changes no row. It makes DuckDB expect few parameters, and so build its hash table on them.
FROM stored_results r LEFT JOIN (FROM parameters WHERE params NOT NULL) p USING (device, perf_key, solver);

-- A candidate that any race or recheck found wrong stays so for that build, because it may be wrong only sometimes.
-- The basic check also rejected right kernels, so its word falls if the candidate passes the thorough one later.
-- So does that of a majority or of a user's reference, which may have been the wrong party.
-- A stand-in for a device may execute no kernels, so an output that was left unwritten there is no evidence.
CREATE VIEW wrong_candidates WITH (defer_binding) AS
WITH findings AS (
    SELECT device, provider, build, problem_id, engine, solver, params, arg_max(run_id, finished_at) AS run_id,
        max(finished_at) AS found_at, arg_max(failed_check, finished_at) AS failed_check,
        arg_max(message, finished_at) AS message,
        bool_and(check_level IS NULL OR coalesce(failed_check IN ('agreement', 'reference'), false)) AS is_basic
    FROM stored_results
    WHERE status = 'wrong_result' AND NOT (method LIKE 'synthetic%' AND error IS NOT DISTINCT FROM 'inf'::DOUBLE)
    GROUP BY ALL
)
FROM findings f ANTI JOIN (FROM stored_results WHERE check_level = 'thorough' AND checked) r
ON (r.device, r.provider, r.build, r.problem_id, r.engine, r.solver, r.params)
    = (f.device, f.provider, f.build, f.problem_id, f.engine, f.solver, f.params)
    AND f.is_basic AND r.finished_at > f.found_at;

-- A race's scope lists the settings that limited it. It is narrowed if candidates were left out on the user's
-- word: by `--solver`, `--quick`, or a lower `--max-candidates` or `--search-time`. So is an upgrade's race of the
-- winners that it carries over from an older build.
CREATE MACRO is_narrowed(scope) AS
    coalesce(scope <> '' AND NOT starts_with(scope, 'pool=')
        AND NOT regexp_full_match(scope, '((no-verify|no-tf32|no-16-bit-sums|((search-)?up-to|with)=\S+) ?)*'), false);

-- The race that decides each problem: measured before imported, complete before cut short, full before narrowed, and
-- then the latest. Each of the three counts for more than any time, and for more than those after it.
-- A carried race is not narrowed here for being so, since it must replace the race of the older build.
CREATE MACRO precedence(source, complete, finished_at, scope := '') AS
    if(source = 'measured', 1::BIGINT << 61, 0) + if(complete, 1::BIGINT << 60, 0)
    - if(is_narrowed(if(starts_with(scope, 'carried='), regexp_replace(scope, '^\S+ ?', ''), scope)), 1::BIGINT << 59, 0)
    + epoch_us(finished_at);

CREATE VIEW deciding_races WITH (defer_binding) AS
SELECT device, provider, problem_id, find_key, max(precedence(source, complete, finished_at, scope)) AS precedence
FROM stored_results WHERE place = 1 GROUP BY ALL;

CREATE VIEW deciding_results WITH (defer_binding) AS
SELECT r.* FROM results r SEMI JOIN deciding_races d
ON r.device = d.device AND r.provider = d.provider AND r.problem_id = d.problem_id
    AND r.find_key IS NOT DISTINCT FROM d.find_key
    AND precedence(r.source, r.complete, r.finished_at, r.scope) = d.precedence
WHERE r.place IS NOT NULL;

-- The deciding races of the problems that have wrong candidates. `wrong` names a table like `wrong_candidates`.
-- A candidate that another race found wrong is shown so, and the others move up.
CREATE MACRO corrected_races(wrong) AS TABLE
WITH findings AS (FROM query_table(wrong)), affected AS (
    FROM results SEMI JOIN findings USING (device, provider, problem_id) WHERE place NOT NULL
    QUALIFY rank() OVER (
        PARTITION BY device, provider, problem_id, find_key ORDER BY precedence(source, complete, finished_at, scope) DESC
    ) = 1
), corrected AS (
    SELECT r.* REPLACE (
        if(is_overturned, 'wrong_result', r.status) AS status,
        if(is_overturned, NULL, r.time_ms) AS time_ms,
        if(is_overturned, coalesce(r.rejected_ms, r.time_ms), r.rejected_ms) AS rejected_ms,
        if(is_overturned, w.failed_check, r.failed_check) AS failed_check,
        if(is_overturned, 'in run ' || w.run_id || ': ' || w.message, r.message) AS message,
        r.checked AND NOT is_overturned AS checked
    )
    FROM affected r
    LEFT JOIN findings w USING (device, provider, build, problem_id, engine, solver, params),
    LATERAL (SELECT w.found_at NOT NULL AND r.status <> 'wrong_result' AS is_overturned)
)
SELECT * REPLACE ((row_number() OVER race)::INT AS place, if(status = 'ok', row_number() OVER race, NULL)::INT AS rank)
FROM corrected WINDOW race AS (PARTITION BY device, provider, problem_id, find_key ORDER BY status <> 'ok', place);

-- The deciding races as they stand now.
CREATE VIEW latest WITH (defer_binding) AS
WITH wrong AS MATERIALIZED (FROM wrong_candidates)
FROM deciding_results ANTI JOIN wrong USING (device, provider, problem_id)
UNION ALL FROM corrected_races(wrong);

-- The same as `FROM latest WHERE place = 1 AND status = 'ok'`, which would read the results twice.
CREATE VIEW best WITH (defer_binding) AS
WITH wrong AS MATERIALIZED (FROM wrong_candidates), leaders AS MATERIALIZED (
    SELECT *, precedence(source, complete, finished_at, scope) AS precedence FROM results WHERE place = 1
), deciding AS (
    SELECT device, provider, problem_id, find_key, max(precedence) AS precedence
    FROM leaders ANTI JOIN wrong USING (device, provider, problem_id) GROUP BY ALL
)
SELECT r.* EXCLUDE precedence FROM leaders r JOIN deciding d
ON r.device = d.device AND r.provider = d.provider AND r.problem_id = d.problem_id
    AND r.find_key IS NOT DISTINCT FROM d.find_key AND r.precedence = d.precedence
WHERE r.status = 'ok'
UNION ALL FROM corrected_races(wrong) WHERE place = 1 AND status = 'ok';

-- Each problem's latest prediction, until that build races the problem or a record of its key is imported.
CREATE VIEW predictions WITH (defer_binding) AS
SELECT p.* FROM (
    FROM stored_predicted ANTI JOIN (FROM runs WHERE status = 'withdrawn') USING (run_id)
    QUALIFY recorded_at = max(recorded_at) OVER (PARTITION BY device, provider, build, method, problem_id, find_key)
) p JOIN devices d USING (device)
ANTI JOIN (FROM stored_results WHERE place = 1) r
ON r.provider = p.provider AND coalesce(r.find_key, r.problem_id) = coalesce(p.find_key, p.problem_id) AND if(
    r.source = 'imported', r.device IN (d.device, d.db_name), (r.device, r.build, r.method) = (p.device, p.build, p.method)
);

-- Hosts and cards.

-- A withdrawal covers a host's races, or one card's, that finished from `since` to `until`.
CREATE VIEW withdrawn_cards WITH (defer_binding) AS
SELECT run_id, settings ->> 'host' AS host, settings ->> 'gpu' AS gpu, (settings ->> 'since')::TIMESTAMP AS since,
    started_at AS until, status <> 'withdrawn' AS in_force
FROM runs WHERE kind = 'withdraw';

-- Of two middle values it takes the lower, because a fault makes a time too long far more often than too short.
CREATE MACRO low_median(x) AS quantile_disc(x, 0.5);
-- The same limit as for a probe.
CREATE MACRO is_outlier(slowdown) AS slowdown NOT BETWEEN 1 / 1.25 AND 1.25;

-- The rows that were imported from many nodes have the scope `pool=NUMBER version=VERSION`. The pooled rows, which are
-- worked out from them, have `pooled=DIGEST` after that.
CREATE MACRO is_pooled(scope) AS coalesce(scope LIKE 'pool=% pooled=%', false);
CREATE MACRO is_pool_member(scope) AS coalesce(starts_with(scope, 'pool=') AND NOT contains(scope, ' pooled='), false);
CREATE MACRO pool_version(scope) AS if(starts_with(scope, 'pool='), substr(split_part(scope, ' ', 2), 9), NULL);
CREATE VIEW pool_members WITH (defer_binding) AS
SELECT *, coalesce(find_key, problem_id) AS key FROM stored_results WHERE is_pool_member(scope);

-- The valid times of a table like `pool_members`, each beside its solver's usual time for that key. `ratio` is null
-- unless most of the key's records list the solver, since a few may all be slow.
CREATE MACRO compared_times(members) AS TABLE
WITH valid AS NOT MATERIALIZED (FROM query_table(members) WHERE status = 'ok'), keys AS (
    SELECT run_id, scope, key, count(*) AS records FROM valid WHERE place = 1 GROUP BY ALL
), solvers AS (
    SELECT run_id, scope, key, solver, count(*) AS listed, low_median(time_ms) AS usual_ms FROM valid GROUP BY ALL
)
SELECT run_id, scope, device, key, perf_key, finished_at, host, gpu, solver, time_ms, usual_ms,
    listed = records AS is_in_all, if(listed > 1 AND 2 * listed > records, time_ms / usual_ms, NULL) AS ratio
FROM valid JOIN (FROM solvers JOIN keys USING (run_id, scope, key)) USING (run_id, scope, key, solver);

-- `times` names a table like `compared_times`.
CREATE MACRO node_slowdowns(times) AS TABLE
SELECT run_id, scope, device, host, gpu, median(ratio) AS slowdown FROM query_table(times)
WHERE host NOT NULL AND ratio NOT NULL GROUP BY ALL;

-- By this factor one solver must beat another on a node, for it to be more than noise. Three quarters of the times lie
-- within about one standard deviation of their node's slowdown. Six of those make four of a difference of two times.
CREATE MACRO noise_margins(times) AS TABLE
SELECT t.run_id, t.scope, if(count(*) < 100, 1.1,
    least(1.5, greatest(1.1, exp(6 * quantile_cont(abs(ln(ratio / coalesce(slowdown, 1))), 0.75))))) AS margin
FROM query_table(times) t LEFT JOIN node_slowdowns(times) n
ON (n.run_id, n.scope, n.host) = (t.run_id, t.scope, t.host) AND n.gpu IS NOT DISTINCT FROM t.gpu
WHERE ratio NOT NULL GROUP BY t.run_id, t.scope;

-- A node dissents if it has timed the pooled winner, and another solver beats that there by more than the margin.
CREATE MACRO disagreements_among(members) AS TABLE
WITH member_times AS NOT MATERIALIZED (FROM compared_times(members)), winners AS (
    SELECT run_id, split_part(scope, ' pooled=', 1) AS scope, coalesce(find_key, problem_id) AS key, device, provider,
        problem_id, find_key, solver
    FROM stored_results WHERE is_pooled(scope) AND place = 1
    QUALIFY finished_at = max(finished_at) OVER (PARTITION BY device, provider, pool_version(scope), key)
), own_winners AS (
    SELECT run_id, scope, key, finished_at, host, gpu, solver AS rival, time_ms AS rival_ms
    FROM query_table(members) WHERE place = 1 AND status = 'ok'
), verdicts AS (
    SELECT w.*, o.host, o.gpu, rival, m.time_ms / rival_ms AS loss, loss > coalesce(margin, 1.1) AS dissents
    FROM winners w JOIN own_winners o USING (run_id, scope, key)
    LEFT JOIN (SELECT run_id, key, finished_at, solver, time_ms FROM query_table(members)) m
        USING (run_id, key, finished_at, solver)
    LEFT JOIN noise_margins(member_times) USING (run_id, scope)
)
SELECT run_id, device, provider, pool_version(scope) AS version, problem_id, find_key, solver, count(*) AS nodes,
    count(*) FILTER (dissents) AS dissenters, arg_max(rival, (loss, rival)) FILTER (dissents) AS rival,
    max(loss) AS factor, list_sort(list(concat_ws(' ', host, gpu)) FILTER (dissents AND host NOT NULL)) AS hosts
FROM verdicts GROUP BY run_id, scope, device, provider, problem_id, find_key, solver HAVING dissenters > 0;

CREATE VIEW disagreements WITH (defer_binding) AS FROM disagreements_among(pool_members);

-- A card's `slowdown` is a median over the candidates that it shares with other cards: its time for one, divided by the
-- cards' usual time. Quarantined races count there, since they are what another card has surely repeated.
CREATE VIEW cards WITH (defer_binding) AS
WITH card_rows AS NOT MATERIALIZED (
    SELECT *, 'results' AS held_in FROM stored_results WHERE host NOT NULL
    UNION ALL BY NAME SELECT *, 'benched' AS held_in FROM stored_benched WHERE host NOT NULL
    UNION ALL BY NAME SELECT *, 'barred' AS held_in FROM stored_barred WHERE host NOT NULL
), card_races AS (
    SELECT device, provider, build, method, host, gpu, held_in, run_id, finished_at, problem_id, find_key,
        bool_or(place NOT NULL) AS is_race, bool_or(noise NOT NULL) AS is_noisy,
        count(*) FILTER (status NOT IN ('ok', 'skipped', 'params_only')) AS failed,
        count(*) FILTER (status = 'wrong_result') AS wrong
    FROM card_rows GROUP BY ALL
), counts AS (
    SELECT device, provider, build, method, host, gpu,
        count(*) FILTER (held_in = 'results' AND is_race) AS races,
        coalesce(sum(failed) FILTER (held_in = 'results'), 0)::BIGINT AS failures,
        coalesce(sum(wrong) FILTER (held_in = 'results'), 0)::BIGINT AS wrong_results,
        count(*) FILTER (held_in = 'results' AND is_race AND is_noisy) AS noisy,
        count(*) FILTER (held_in = 'benched' AND is_race) AS quarantined,
        count(*) FILTER (held_in = 'barred' AND is_race) AS withdrawn,
        min(finished_at) AS first_seen, max(finished_at) AS last_seen
    FROM card_races GROUP BY ALL
), card_times AS (
    SELECT device, provider, build, method, host, gpu,
        (pool_version(scope), problem_id, find_key, engine, solver, params) AS candidate, median(time_ms) AS card_ms
    FROM card_rows WHERE held_in <> 'barred' AND status = 'ok' AND time_ms > 0 GROUP BY ALL
), usual_times AS (
    SELECT device, provider, build, method, candidate, low_median(card_ms) AS usual_ms FROM card_times
    GROUP BY ALL HAVING count(*) > 1
), speeds AS (
    SELECT device, provider, build, method, host, gpu, count(*) AS compared, median(card_ms / usual_ms) AS slowdown
    FROM card_times JOIN usual_times USING (device, provider, build, method, candidate) GROUP BY ALL
)
SELECT c.* EXCLUDE (first_seen, last_seen), coalesce(compared, 0) AS compared, slowdown, first_seen, last_seen
FROM counts c LEFT JOIN speeds s
ON (s.device, s.provider, s.build, s.method, s.host) = (c.device, c.provider, c.build, c.method, c.host)
    AND s.gpu IS NOT DISTINCT FROM c.gpu;
