"""The store: immutable Parquet files, read through DuckDB views."""
