"""Recognition of the queries that DuckDB can always interrupt.

DuckDB checks for an interrupt only between batches of rows. A long pattern, or a value that
doubles in each subquery, can take minutes within one batch. The listings and searches of the
known clients do neither, and need not pay for a worker process.
"""

import math
from collections.abc import Iterator
from typing import Any

# By function: the index of the argument that it repeats within one value. DuckDB applies neither
# its memory limit nor an interrupt while it builds such a value.
REPEATED_ARGUMENT_INDICES = {
    "replace": 2,
    "regexp_replace": 2,
    "array_to_string": 1,
    "string_agg": 1,
    "concat_ws": 0,
}
# Their time is linear in the size of their arguments, and their result is no larger.
_LINEAR_FUNCTIONS = set(
    """
    + - * / -> ->> count count_star sum avg min max len length lower upper strip_accents trim
    contains starts_with ends_with split_part struct_extract unnest range json_extract
    json_extract_string
    """.split()  # noqa: SIM905
)
_LIKE_FUNCTIONS = {"~~", "!~~", "~~*", "!~~*"}
# Their result can be larger than their arguments, so they are cheap only on `_SHORT_COLUMNS`.
_JOINING_FUNCTIONS = {"concat", "list_value", "struct_pack"}
_MAPPING_FUNCTIONS = {"list_apply", "list_filter", "list_transform"}
_REPEATING_FUNCTIONS = {"replace", "regexp_replace", "array_to_string"}
_GROWING_FUNCTIONS = _JOINING_FUNCTIONS | _MAPPING_FUNCTIONS | _REPEATING_FUNCTIONS
_SHORT_COLUMNS = frozenset(
    {"source_url", "source_id", "display_name", "tensors", "folder", "segment"}
)
_MAX_GROWTH_FACTOR = 64
_MAX_CALL_COUNT = 500
_MAX_SELECT_COUNT = 6
_MAX_LITERAL_CHARACTERS = 1024
_MAX_REGEX_CHARACTERS = 32
_MAX_LIKE_WILDCARDS = 2


def is_interruptible(tree: Any) -> bool:
    """Return whether each step of the query with this parse tree takes a short time."""
    nodes = list(iter_nodes(tree))
    calls = [node for node in nodes if "function_name" in node]
    return (
        len(calls) <= _MAX_CALL_COUNT
        and sum(node.get("type") == "SELECT_NODE" for node in nodes) <= _MAX_SELECT_COUNT
        and all(len(_get_literal(node) or "") <= _MAX_LITERAL_CHARACTERS for node in nodes)
        and all(map(_is_cheap_call, calls))
        and not any(map(_may_rebind_short_column, nodes))
        and not math.isnan(_compute_growth(tree, _SHORT_COLUMNS))
    )


def iter_nodes(tree: Any) -> Iterator[dict[str, Any]]:
    pending_values = [tree]
    while pending_values:
        value = pending_values.pop()
        if isinstance(value, dict):
            yield value
            pending_values += value.values()
        elif isinstance(value, list):
            pending_values += value


def _is_cheap_call(call: dict[str, Any]) -> bool:
    name = call["function_name"].lower()
    if name not in (*_LIKE_FUNCTIONS, "regexp_replace"):
        return name in _LINEAR_FUNCTIONS | _GROWING_FUNCTIONS
    pattern = next(map(_get_literal, _get_arguments(call)[1:]), None)
    if name in _LIKE_FUNCTIONS:
        return pattern is not None and pattern.count("%") <= _MAX_LIKE_WILDCARDS
    return pattern is not None and len(pattern) <= _MAX_REGEX_CHARACTERS


def _may_rebind_short_column(node: dict[str, Any]) -> bool:
    names = list(node.get("column_name_alias", ()))
    if node.get("alias") and ("class" not in node or _compute_growth(node, _SHORT_COLUMNS) != 1):
        names.append(node["alias"])
    has_renaming_clause = any(
        node.get(key) for key in ("replace_list", "rename_list", "setop_type")
    )
    has_cte = node.get("cte_map", {}).get("map")
    return bool(has_renaming_clause or has_cte or _SHORT_COLUMNS & set(map(str.lower, names)))


def _compute_growth(node: Any, short_columns: frozenset[str]) -> float:
    """Return how many times larger than a short column the value of `node` can be.

    The result is infinite for any other column, and NaN if a call in `node` grows too much.
    """
    if not isinstance(node, dict):
        factors = (
            [_compute_growth(item, short_columns) for item in node]
            if isinstance(node, list)
            else []
        )
        return math.nan if any(map(math.isnan, factors)) else max(factors, default=1)
    if node.get("class") == "COLUMN_REF":
        return 1 if node["column_names"][0].lower() in short_columns else math.inf
    if node.get("class") == "LAMBDA":
        parameters = {
            item["column_names"][0].lower()
            for item in iter_nodes(node["lhs"])
            if "column_names" in item
        }
        return _compute_growth(node["expr"], short_columns - {"tensors"} | parameters)
    name, arguments = node.get("function_name", "").lower(), _get_arguments(node)
    if name not in _GROWING_FUNCTIONS or not arguments:
        factor = _compute_growth(list(node.values()), short_columns)
        # Casting a list to text escapes its quotes, and a subquery can have any column.
        return factor * math.inf if node.get("class") in ("CAST", "SUBQUERY", "STAR") else factor
    factors = [_compute_growth(argument, short_columns) for argument in arguments]
    factor = sum(factors) if name in _JOINING_FUNCTIONS else math.prod(factors)
    if name in _REPEATING_FUNCTIONS:
        index = REPEATED_ARGUMENT_INDICES[name]
        repeated_arguments = arguments[index : index + 1]
        factor *= max((len(_get_literal(item) or " ") for item in repeated_arguments), default=1)
    return factor if factor <= _MAX_GROWTH_FACTOR else math.nan


def _get_arguments(call: dict[str, Any]) -> list[dict[str, Any]]:
    return [argument["expression"] for argument in call.get("arguments", ())]


def _get_literal(node: dict[str, Any]) -> str | None:
    return str(node["literal"].get("text", "")) if node.get("literal") else None
