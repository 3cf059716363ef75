"""MIOpen as a consumer: find-dbs, perf-dbs and logs."""

# The provider that runs MIOpen itself. The databases in other providers' folders name solvers that MIOpen lacks.
PROVIDER = "miopen"
