-- The default's time is from the winner's own race.
CREATE VIEW gains AS
SELECT b.device, b.provider, b.problem_id, b.find_key, coalesce(w.calls, 1) AS calls,
    d.solver AS default_solver, d.params AS default_params, d.time_ms AS default_ms,
    b.solver AS best_solver, b.params AS best_params, b.time_ms AS best_ms, d.time_ms / b.time_ms AS gain
FROM best b
JOIN stored_results d ON d.is_default AND d.status = 'ok' AND d.finished_at = b.finished_at
    AND d.device = b.device AND d.provider = b.provider AND d.problem_id = b.problem_id
LEFT JOIN weights w ON w.problem_id = b.problem_id;
