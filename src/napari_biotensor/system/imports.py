"""Avoidance of a slow import, in a process that this package controls."""

import sys


class _PandasImportBlocker:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def block_pandas_import() -> None:
    """Make `import pandas` fail.

    If pandas is installed, pyarrow imports it at the first `pa.array` call, which takes 0.25 s.
    No lazy import in this package can prevent that. DuckDB also imports pandas if it can.
    """
    sys.meta_path.insert(0, _PandasImportBlocker())
