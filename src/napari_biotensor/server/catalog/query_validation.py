"""Validation of a client's SQL, on DuckDB's parse tree."""

import json
import math
from collections.abc import Collection
from typing import Any, NamedTuple

import duckdb

from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.server.catalog.query_cost import (
    REPEATED_ARGUMENT_INDICES,
    is_interruptible,
    iter_nodes,
)

MAX_SQL_CHARACTERS = 100_000

_TABLE_FUNCTIONS = {"unnest", "range", "generate_series"}
# Functions that expose server state, or build a very large value from a short query, are omitted.
_EXPRESSION_FUNCTIONS = set(
    """
    + - * / // % ** ^ || ~~ !~~ ~~* !~~* ~~~ ^@ -> ->> @> <@ && like_escape ilike_escape
    not_like_escape not_ilike_escape
    abs ceil ceiling floor round sign sqrt pow power exp ln log log2 log10 greatest least
    count count_star count_if countif sum avg mean median min max product stddev mode quantile
    quantile_cont any_value first last arg_min arg_max min_by max_by bool_and bool_or list
    array_agg string_agg row_number rank dense_rank lag lead first_value last_value ntile
    coalesce nullif ifnull if typeof
    lower upper lcase ucase length len strlen char_length contains starts_with ends_with prefix
    suffix substr substring left right trim ltrim rtrim strpos position instr concat concat_ws
    split split_part string_split str_split replace reverse chr ascii unicode strip_accents
    nfc_normalize md5 hash hex encode decode regexp_matches regexp_full_match regexp_extract
    regexp_extract_all regexp_replace parse_filename parse_dirname parse_dirpath parse_path
    format_bytes
    unnest list_value array_length array_extract array_slice array_contains array_to_string
    list_extract list_element list_slice list_contains list_has list_has_any list_has_all
    list_position list_filter list_transform list_apply list_sort list_distinct list_unique
    list_sum list_product list_min list_max list_count list_bool_or list_bool_and flatten
    row struct_pack struct_extract map_keys map_values map_extract element_at cardinality
    json json_extract json_extract_string json_value json_exists json_keys json_type json_valid
    json_array_length json_contains to_json
    now current_date get_current_timestamp current_localtimestamp epoch epoch_ms date_part
    date_trunc date_diff datediff strftime strptime year month day hour minute second to_years
    to_months to_weeks to_days to_hours to_minutes to_seconds trunc
    """.split()  # noqa: SIM905
)
# The limit on the product of the growth factors of all calls in a query.
MAX_GROWTH_FACTOR = 4096


class ValidatedQuery(NamedTuple):
    """The tables that a query reads, and whether DuckDB is sure to stop it at its timeout."""

    table_names: set[str]
    is_interruptible: bool


def validate_query(
    cursor: duckdb.DuckDBPyConnection,
    sql: str,
    table_names: Collection[str],
    system_views: Collection[str],
) -> ValidatedQuery:
    """Raise unless `sql` is one SELECT on `table_names`."""
    if len(sql) > MAX_SQL_CHARACTERS:
        raise make_query_error(
            f"sql must have at most {MAX_SQL_CHARACTERS:,} characters; got {len(sql):,}"
        )
    statements = cursor.extract_statements(sql)
    if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
        raise make_query_error("only a single SELECT is allowed")
    tree = json.loads(cursor.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()[0][0])
    if tree.get("error"):
        raise make_query_error("only a plain SELECT is allowed")
    nodes = list(iter_nodes(tree))
    cte_names = {
        cte["key"].lower() for node in nodes for cte in node.get("cte_map", {}).get("map", [])
    }
    allowed_tables = {*table_names, *(cte_names - set(system_views))}
    table_calls = [node["function"] for node in nodes if node.get("type") == "TABLE_FUNCTION"]
    if math.prod(map(_get_growth_factor, nodes)) > MAX_GROWTH_FACTOR:
        raise make_query_error(
            "replacement and separator arguments must be string literals, "
            f"and the product of their lengths at most {MAX_GROWTH_FACTOR:,}"
        )
    for node in nodes:
        node_type = str(node.get("type"))
        if node_type in ("SHOW_REF", "RECURSIVE_CTE_NODE") or node_type.startswith(
            ("DELETE", "INSERT", "UPDATE", "MERGE", "COPY")
        ):
            raise make_query_error("only a plain SELECT is allowed")
        if node_type == "BASE_TABLE" and (
            node["table_name"].lower() not in allowed_tables
            or node.get("schema_name", "").lower() not in ("", "main")
            or node.get("catalog_name")
        ):
            raise make_query_error(f"the only tables are {', '.join(table_names)}")
        if function_name := node.get("function_name"):
            is_table_function = any(node is call for call in table_calls)
            allowed_functions = _TABLE_FUNCTIONS if is_table_function else _EXPRESSION_FUNCTIONS
            if function_name.lower() not in allowed_functions:
                raise make_query_error(f"the function {function_name} is not available")
    read_tables = {node["table_name"].lower() for node in nodes if node.get("type") == "BASE_TABLE"}
    return ValidatedQuery(read_tables.intersection(table_names), is_interruptible(tree))


def _get_growth_factor(node: dict[str, Any]) -> float:
    """Return the maximum ratio of a call's output length to its input length."""
    argument_index = REPEATED_ARGUMENT_INDICES.get(node.get("function_name", "").lower())
    arguments = node.get("arguments", ())
    if argument_index is None or argument_index >= len(arguments):
        return 1
    literal = arguments[argument_index]["expression"].get("literal")
    return max(1, len(literal.get("text", ""))) if literal else math.inf


def make_query_error(cause: str) -> InvalidRequestError:
    return InvalidRequestError(f"The query was refused: {cause}.", "bad_sql")
