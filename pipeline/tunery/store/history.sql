-- Views of how results have changed. A series is one device, provider and timing method, and times are compared only
-- within a series. Imported results have a method of their own, and so are a series of their own.

-- The race that decides each problem within one build, as in a release of that build.
CREATE VIEW build_races WITH (defer_binding) AS
WITH leaders AS (
    SELECT device, provider, build, method, source, problem_id, find_key, min(finished_at) AS first_raced_at,
        max(precedence(source, complete, finished_at, scope)) AS precedence
    FROM stored_results WHERE place = 1 GROUP BY ALL
), candidates AS (
    SELECT r.*, first_raced_at, r.status = 'ok' AND w.found_at IS NULL AS is_usable
    FROM stored_results r JOIN leaders l
    ON (r.device, r.provider, r.build, r.method, r.source) = (l.device, l.provider, l.build, l.method, l.source)
        AND r.problem_id = l.problem_id AND r.find_key IS NOT DISTINCT FROM l.find_key
        AND precedence(r.source, r.complete, r.finished_at, r.scope) = l.precedence
    LEFT JOIN wrong_candidates w
    ON (r.device, r.provider, r.build, r.problem_id, r.engine, r.solver, r.params)
        = (w.device, w.provider, w.build, w.problem_id, w.engine, w.solver, w.params)
    WHERE r.place NOT NULL
)
SELECT device, provider, build, method, source, problem_id, find_key, run_id, scope, first_raced_at, finished_at,
    arg_min_null(solver, place) FILTER (is_usable) AS best_solver,
    arg_min_null(params, place) FILTER (is_usable) AS best_params,
    arg_min_null(time_ms, place) FILTER (is_usable) AS best_ms,
    arg_min_null(checked, place) FILTER (is_usable) AS checked,
    any_value(time_ms) FILTER (is_default AND is_usable) AS default_ms
FROM candidates GROUP BY ALL;

CREATE MACRO has_made_up_times(device_name, method) AS
    method LIKE 'synthetic%' OR device_name IN (SELECT device FROM devices WHERE synthetic);

-- Each workload's totals for each edition, which is a build or a release. `weighted` names a table from
-- `weighted_by_calls`, whose column `position` puts the editions in order.
-- Editions may hold different problems, so `total_ms` and `gain` do not compare. `speedup` is over the problems that an
-- edition shares with the one before it, and `common_ms` and `common_gain` are over those that all editions have.
CREATE MACRO totals_by_edition(weighted) AS TABLE
WITH solved AS (
    SELECT *, dense_rank() OVER (PARTITION BY workload, device, provider, method ORDER BY position, edition) AS step
    FROM query_table(weighted) WHERE best_ms NOT NULL
), followed AS (
    SELECT *,
        if(lag(step) OVER in_order = step - 1, lag(best_ms) OVER in_order, NULL) AS previous_ms,
        count(*) OVER problem = max(step) OVER series AS is_common,
        count(default_ms) OVER problem = max(step) OVER series AS is_always_compared,
        -- A problem's calls are split among its keys, of which editions may hold more or fewer.
        min(calls) OVER problem AS common_calls
    FROM solved
    WINDOW series AS (PARTITION BY workload, device, provider, method),
        problem AS (PARTITION BY workload, device, provider, method, problem_id, find_key),
        in_order AS (PARTITION BY workload, device, provider, method, problem_id, find_key ORDER BY step)
)
SELECT workload, device, provider, method, edition, count(*) AS solved, sum(calls * f.best_ms) AS total_ms,
    count(f.default_ms) AS compared, sum(calls * f.default_ms) AS default_ms,
    sum(calls * f.best_ms) FILTER (f.default_ms NOT NULL) AS best_ms,
    sum(calls * f.default_ms) / sum(calls * f.best_ms) FILTER (f.default_ms NOT NULL) AS gain,
    lag(edition) OVER (PARTITION BY workload, device, provider, method ORDER BY min(step)) AS previous,
    count(previous_ms) AS shared,
    sum(calls * previous_ms) / sum(calls * f.best_ms) FILTER (previous_ms NOT NULL) AS speedup,
    count(*) FILTER (is_common) AS common,
    sum(common_calls * f.best_ms) FILTER (is_common) AS common_ms,
    sum(common_calls * f.default_ms) FILTER (is_always_compared)
        / sum(common_calls * f.best_ms) FILTER (is_always_compared) AS common_gain
FROM followed f GROUP BY workload, device, provider, method, edition;

-- Adds those totals to the table that `editions` names, which also has the editions without any winner.
CREATE MACRO with_totals(editions, weighted) AS TABLE
SELECT e.* EXCLUDE (edition), has_made_up_times(e.device, e.method) AS synthetic,
    t.* EXCLUDE (workload, device, provider, method, edition) REPLACE (
        coalesce(solved, 0) AS solved, coalesce(compared, 0) AS compared, coalesce(shared, 0) AS shared,
        coalesce(common, 0) AS common, if(has_made_up_times(e.device, e.method), NULL, speedup) AS speedup
    )
FROM query_table(editions) e LEFT JOIN totals_by_edition(weighted) t
ON (e.device, e.provider, e.method, e.edition) = (t.device, t.provider, t.method, t.edition)
    AND e.workload IS NOT DISTINCT FROM t.workload
ORDER BY e.workload NULLS FIRST, e.device, e.provider, e.method, e.position;

-- Builds are in the order of their first races.
CREATE VIEW build_history WITH (defer_binding) AS
WITH dated AS (
    SELECT *, build AS edition, min(first_raced_at) OVER (PARTITION BY device, provider, method, build) AS started_at
    FROM build_races
), placed AS (
    SELECT *, dense_rank() OVER (PARTITION BY device, provider, method ORDER BY started_at, build) AS position
    FROM dated
), weighted_builds AS MATERIALIZED (
    FROM weighted_by_calls(placed)
), builds_raced AS (
    SELECT workload, device, provider, method, edition, build, position, source, started_at, count(*) AS problems,
        count(*) FILTER (is_narrowed(scope)) AS narrowed, count(*) FILTER (NOT checked) AS unchecked
    FROM weighted_builds GROUP BY ALL
)
FROM with_totals(builds_raced, weighted_builds);

-- Patterns for a file in each of the named releases of a folder or, if `names` is null, in all of them.
CREATE MACRO release_patterns(folder, names, file) AS if(
    names IS NULL,
    [literal_path(folder) || '/[!.]*/' || file],
    [literal_path(folder || '/' || name) || '/' || file FOR name IN names::TEXT[]]
);

-- One row for each device and provider of each release. The file `.published` has the order of publication, and
-- releases that it does not list come first.
CREATE MACRO release_manifests(folder, names) AS TABLE
WITH manifests AS (
    SELECT parse_path(filename)[-2] AS release, content FROM read_text(release_patterns(folder, names, 'manifest.json'))
    WHERE release <> 'current'
), published AS (
    SELECT coalesce(names::TEXT[], any_value(string_split(content, chr(10)))) AS in_order
    FROM read_text(literal_path(folder) || '/[.]published')
), placed AS (
    SELECT *, row_number() OVER (ORDER BY list_position(in_order, release) NULLS FIRST, release) AS position
    FROM manifests, published
)
SELECT release, position, content ->> '$.runs[*].run_id' AS runs,
    content IN (SELECT content FROM read_text(literal_path(folder) || '/current/[m]anifest.json')) AS is_current,
    unnest(
        from_json(content -> 'folders', '[{
            "device": "TEXT", "provider": "TEXT", "build": "TEXT", "method": "TEXT", "imported": "BIGINT",
            "predicted": {"problems": "BIGINT"}, "consumers": "JSON"
        }]'),
        max_depth := 2
    )
FROM placed;

-- The winners of each release, chosen as for the gain in its manifest. Where the manifest names `consumers`, a
-- candidate that their files do not list is out of reach. So is one of hipDNN's that needs knobs, which no file holds.
-- A plan leaves out a default that may not be published, so that one's time comes from the race in the store.
CREATE MACRO release_winners(folder, names := NULL) AS TABLE
WITH manifests AS MATERIALIZED (
    FROM release_manifests(folder, names)
), plan_rows AS (
    SELECT *, parse_path(filename)[-3] AS release, parse_path(filename)[-2] AS device
    FROM read_parquet(
        release_patterns(folder, names, '*/plans.parquet'),
        filename = true, hive_partitioning = false, union_by_name = true
    )
    WHERE source = 'measured' OR (source = 'imported' AND rank = 1)
), plans AS (
    SELECT release, device, provider, source, problem_id, find_key,
        arg_min(
            {engine: engine, solver: solver, params: params, ms: time_ms, checked: checked}, (is_out_of_reach, rank)
        ) AS winner,
        any_value(time_ms) FILTER (is_default) AS default_ms
    FROM plan_rows JOIN manifests USING (release, device, provider),
    LATERAL (SELECT if(consumers NOT NULL, NOT in_find_db, provider = 'hipdnn' AND params <> '') AS is_out_of_reach)
    GROUP BY ALL
), raced AS (
    SELECT run_id, device, provider, problem_id, find_key, solver, time_ms, false AS is_withdrawn,
        any_value(time_ms) FILTER (is_default AND status = 'ok')
            OVER (PARTITION BY device, provider, problem_id, find_key, finished_at) AS default_ms
    FROM stored_results WHERE source = 'measured' AND place NOT NULL
    UNION ALL SELECT run_id, device, provider, problem_id, find_key, solver, time_ms, true, NULL FROM stored_withdrawn
    UNION ALL SELECT run_id, device, provider, problem_id, find_key, solver, time_ms, true, NULL FROM stored_barred
    WHERE source = 'measured'
), traced AS (
    SELECT release, position, is_current, p.device, p.provider, m.build,
        if(p.source = 'imported', 'imported', m.method) AS method, p.source, p.problem_id, p.find_key, winner,
        m.imported, coalesce(m.predicted.problems, 0) AS predicted,
        coalesce(any_value(p.default_ms), arg_max(r.default_ms, r.run_id)) AS default_ms,
        coalesce(bool_and(is_withdrawn), false) AS is_withdrawn
    FROM plans p JOIN manifests m USING (release, device, provider)
    -- A plan does not name its run, but the manifest lists the runs, and a time tells the race.
    LEFT JOIN raced r
    ON (r.provider, r.problem_id, r.solver, r.time_ms) = (p.provider, p.problem_id, winner.solver, winner.ms)
        AND r.find_key IS NOT DISTINCT FROM p.find_key
        AND (r.device = p.device OR p.source = 'imported') AND list_contains(m.runs, r.run_id)
    GROUP BY ALL
)
SELECT t.* EXCLUDE (winner, default_ms), winner.solver AS best_solver, winner.params AS best_params,
    winner.checked AS checked, w.found_at NOT NULL AS is_wrong,
    if(is_withdrawn OR is_wrong, NULL, winner.ms) AS best_ms,
    if(is_withdrawn OR is_wrong, NULL, default_ms) AS default_ms
FROM traced t LEFT JOIN wrong_candidates w
ON (t.device, t.provider, t.build, t.problem_id, winner.engine, winner.solver, winner.params)
    = (w.device, w.provider, w.build, w.problem_id, w.engine, w.solver, w.params);

-- Every release is weighted by the calls that the store has now, so a change of a workload is no change of speed.
CREATE MACRO release_history(folder, names := NULL) AS TABLE
WITH released AS (
    SELECT *, release AS edition FROM release_winners(folder, names := names)
), weighted_releases AS MATERIALIZED (
    FROM weighted_by_calls(released)
), releases_read AS (
    SELECT workload, device, provider, method, edition, release, position, is_current, build, source,
        count(*) AS problems, count(*) FILTER (NOT checked) AS unchecked, count(*) FILTER (is_withdrawn) AS withdrawn,
        count(*) FILTER (is_wrong) AS wrong, imported, predicted
    FROM weighted_releases GROUP BY ALL
)
FROM with_totals(releases_read, weighted_releases);

-- When each of `wrong_candidates` was first found wrong.
CREATE VIEW first_findings WITH (defer_binding) AS
SELECT device, provider, build, problem_id, engine, solver, params, arg_min(run_id, finished_at) AS run_id,
    min(finished_at) AS found_at
FROM stored_results SEMI JOIN wrong_candidates USING (device, provider, build, problem_id, engine, solver, params)
WHERE status = 'wrong_result' GROUP BY ALL;

-- The moments at which a winner may have changed: a race ended that then decided the problem within its build, or a
-- candidate was found wrong while that race stood. `raced_at` names the race. An import may have many records of a key,
-- as from many nodes, and only its last one has ever stood.
CREATE VIEW deciding_moments WITH (defer_binding) AS
WITH decided AS MATERIALIZED (
    SELECT device, provider, method, problem_id, find_key, build, source, scope, run_id, finished_at AS raced_at,
        precedence(source, complete, finished_at, scope) AS precedence
    FROM (
        FROM stored_results WHERE place = 1 AND NOT is_pool_member(scope) QUALIFY source = 'measured'
            OR finished_at = max(finished_at) OVER (PARTITION BY run_id, device, provider, problem_id, find_key)
    )
    QUALIFY precedence = max(precedence) OVER (
        PARTITION BY device, provider, method, problem_id, find_key, build ORDER BY finished_at
    )
), standing AS (
    SELECT *, lead(raced_at, 1, 'infinity') OVER (
        PARTITION BY device, provider, method, problem_id, find_key ORDER BY raced_at
    ) AS replaced_at
    FROM decided SEMI JOIN first_findings USING (device, provider, problem_id)
)
SELECT * EXCLUDE (precedence), raced_at AS changed_at, 'race' AS cause FROM decided
UNION ALL SELECT DISTINCT s.* EXCLUDE (precedence, replaced_at) REPLACE (f.run_id AS run_id), found_at, 'wrong_result'
FROM standing s JOIN first_findings f USING (device, provider, build, problem_id)
WHERE found_at > raced_at AND found_at < replaced_at;

-- A problem's first winner is no change, and nor is a new time of the same winner. A null solver is no winner.
CREATE VIEW winner_changes WITH (defer_binding) AS
WITH moments AS (
    FROM deciding_moments QUALIFY count(*) OVER (PARTITION BY device, provider, method, problem_id, find_key) > 1
), winners AS (
    SELECT m.*,
        arg_min({engine: r.engine, solver: r.solver, params: r.params}, place) FILTER (is_usable) AS winner,
        arg_min(time_ms, place) FILTER (is_usable) AS time_ms
    FROM moments m JOIN stored_results r
    ON (r.device, r.provider, r.build, r.method, r.problem_id) = (m.device, m.provider, m.build, m.method, m.problem_id)
        AND r.find_key IS NOT DISTINCT FROM m.find_key AND r.finished_at = m.raced_at
    LEFT JOIN first_findings f ON (r.device, r.provider, r.build, r.problem_id, r.engine, r.solver, r.params)
        = (f.device, f.provider, f.build, f.problem_id, f.engine, f.solver, f.params),
    LATERAL (SELECT status = 'ok' AND coalesce(found_at > changed_at, true) AS is_usable)
    GROUP BY ALL
), pairs AS (
    SELECT *, lag({run_id: run_id, build: build, winner: winner, time_ms: time_ms}) OVER (
        PARTITION BY device, provider, method, problem_id, find_key ORDER BY changed_at
    ) AS old
    FROM winners
)
SELECT device, provider, method, source, has_made_up_times(p.device, p.method) AS synthetic, problem_id, find_key,
    changed_at, run_id, cause, scope, old.run_id AS old_run_id,
    old.build AS old_build, old.winner.engine AS old_engine, old.winner.solver AS old_solver,
    old.winner.params AS old_params, old.time_ms AS old_ms,
    build AS new_build, winner.engine AS new_engine, winner.solver AS new_solver,
    winner.params AS new_params, time_ms AS new_ms,
    if(has_made_up_times(p.device, p.method), NULL, old.time_ms / time_ms) AS speedup
FROM pairs p WHERE old NOT NULL AND winner IS DISTINCT FROM old.winner;
