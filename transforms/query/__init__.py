"""SQL access to an index: DuckDB views, named queries and result formatters."""
