"""Undo for SQLite and DuckDB, table by table and through the engine. No file is touched."""
