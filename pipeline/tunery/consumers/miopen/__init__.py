"""MIOpen as a consumer: find-dbs, perf-dbs and logs."""
