"""Quoting of values in SQL, and analysis of a query's text."""

import re

import duckdb

_TABLE_NAME = re.compile(r'"table_name":"(\w+)"')
# These read the catalog, or tables whose names are computed.
_CATALOG_ACCESS = re.compile(r"\b(show|query|query_table|information_schema|(duckdb|pg|pragma|sqlite)_\w+)\b", re.I)


def find_table_names(connection: duckdb.DuckDBPyConnection, query: str) -> set[str] | None:
    """Return the tables and views that `query` names, in lower case. Return None if it may read any other."""
    if _CATALOG_ACCESS.search(query):
        return None
    ((syntax_tree,),) = connection.execute(f"SELECT json_serialize_sql({quote_string(query)})").fetchall()
    if syntax_tree.startswith('{"error":true'):  # only SELECT statements can be serialized
        return None
    return {name.lower() for name in _TABLE_NAME.findall(syntax_tree)}


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quote_string(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
