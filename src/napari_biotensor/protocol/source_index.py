"""SQL for listing a catalog by directory and for searching it, shared by client and server.

The bundled server stores the result of `build_index_query` as the table `source_index`. On other
servers the client runs it as a subquery.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

TABLE_NAME = "source_index"
# Separates the segments of a path key. It sorts before every printable character, so that the
# sources of a directory are contiguous.
SEPARATOR = "\x01"
# Replaces "://" in a path key, so that a scheme and its host are one segment.
SCHEME_MARK = "\x02"
_WELL_PATTERN = re.compile(r"([a-z]{1,2})/?0*([0-9]{1,3})")


@dataclass(frozen=True)
class DirectoryEntry:
    """A subdirectory. A chain of directories with one child each is collapsed into one entry."""

    key: str
    name: str
    source_count: int


def quote_sql_string(text: str) -> str:
    """Return `text` as an SQL string literal."""
    valid_text = text.encode(errors="replace").decode().replace("\0", "\ufffd")
    return "'" + valid_text.replace("'", "''") + "'"


def build_natural_key_sql(text_sql: str) -> str:
    """Return a case-insensitive sort key under which "well 2" precedes "well 10"."""
    padded = rf"regexp_replace(lower({text_sql}), '(\d+)', '{'0' * 11}\1', 'g')"
    return rf"regexp_replace({padded}, '0*(\d{{12}})', '\1', 'g')"


def build_search_text_sql(has_names: bool, tensors_sql: str = "tensors") -> str:
    """Return the text that a search matches: a source's path and the names of these tensors."""
    fields = f"array_to_string([t.array_id[len(source_id) + 1:] FOR t IN {tensors_sql}], ' ')"
    name = "display_name" if has_names else "''"  # Other servers lack this column.
    return _normalize_sql(f"concat({_SOURCE_PATH_SQL}, ' ', {fields}, ' ', {name})")


def build_match_sql(search_text_sql: str, search: str) -> str:
    """Return the condition that every word of `search` occurs, ignoring case and accents."""
    conditions = []
    for word in search.split():
        literal = quote_sql_string(word)
        # A slash is a separator in a path, and a plain character in a tensor's name.
        forms = [literal, _build_path_key_sql(literal)] if "/" in word else [literal]
        alternatives = (f"contains({search_text_sql}, {_normalize_sql(form)})" for form in forms)
        conditions.append(
            f"({' OR '.join([*alternatives, *_iter_well_conditions(search_text_sql, word)])})"
        )
    return " AND ".join(conditions) or "true"


def build_index_query(table: str = "sources", *, has_names: bool = False) -> str:
    """Return the query for the rows of `source_index`: one for each visible source.

    The column `folder` is the directory key, `place` the sort key, and `words` the search text.
    """
    return f"""
        SELECT source_id, {_DIRECTORY_SQL} AS folder,
            {build_natural_key_sql(_SOURCE_PATH_SQL)} AS place,
            {build_search_text_sql(has_names)} AS words
        FROM {table} WHERE {_IS_VISIBLE_SQL}
    """


def build_tree_query(table: str) -> str:
    """Return the query for the rows of the protocol's table `source_tree`."""
    last_segment = f"split_part({_SOURCE_PATH_SQL}, '{SEPARATOR}', -1)"
    return f"""
        SELECT source_id, {_DIRECTORY_SQL} AS dir,
            replace({last_segment}, '{SCHEME_MARK}', '://') AS name, {_IS_VISIBLE_SQL} AS visible
        FROM {table}
    """


def build_subdirectory_query(index_sql: str, parent_key: str) -> str:
    """Return the unordered query for the subdirectories of `parent_key`, named in `segment`."""
    prefix = parent_key + SEPARATOR if parent_key else ""
    return f"""
        SELECT segment, min(folder) AS first_key, max(folder) AS last_key,
            sum(source_count)::BIGINT AS source_count
        FROM (
            SELECT folder, split_part(folder[{len(prefix) + 1}:], '{SEPARATOR}', 1) AS segment,
                count(*) AS source_count
            FROM {index_sql} WHERE folder != '' AND starts_with(folder, {quote_sql_string(prefix)})
            GROUP BY folder
        ) GROUP BY segment
    """


def parse_subdirectory_row(row: dict[str, Any], parent_key: str) -> DirectoryEntry:
    """Convert a row of `build_subdirectory_query`."""
    # The common prefix of the first and last key is the common prefix of all keys between them.
    bounds = [row["first_key"].split(SEPARATOR), row["last_key"].split(SEPARATOR)]
    key = SEPARATOR.join(os.path.commonprefix(bounds))  # noqa: RUF071
    relative_key = key.removeprefix(parent_key).removeprefix(SEPARATOR)
    name = relative_key.replace(SEPARATOR, "/").replace(SCHEME_MARK, "://")
    return DirectoryEntry(key, name, row["source_count"])


def _iter_well_conditions(search_text_sql: str, word: str) -> Iterator[str]:
    """Yield the condition for the fields of a well, if `word` is a name such as "E7" or "e07"."""
    if match := _WELL_PATTERN.fullmatch(word.lower()):
        yield f"regexp_matches({search_text_sql}, '/{match[1]}/0*{match[2]}/')"


def _normalize_sql(text_sql: str) -> str:
    return f"strip_accents(lower({text_sql}))"


def _build_path_key_sql(url_sql: str) -> str:
    path = f"regexp_replace({url_sql}, '^(file:///|dnd://)', '')"
    return f"replace(trim(replace({path}, '://', '{SCHEME_MARK}'), '/'), '/', '{SEPARATOR}')"


_SOURCE_PATH_SQL = _build_path_key_sql("coalesce(source_url, source_id)")
_DIRECTORY_SQL = rf"regexp_replace({_SOURCE_PATH_SQL}, '\x01?[^\x01]*$', '')"
_IS_VISIBLE_SQL = "(len(tensors) > 0 OR NOT is_resolved)"
