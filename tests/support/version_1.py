"""Adapt the archived homes of version 1, whose ids are hashes of paths, to another directory."""

import hashlib
import os
import sqlite3
from contextlib import closing

ARCHIVED_IMAGES = "/srv/version-1/images"


def get_v1_source_id(prefix, path):
    return f"{prefix}_{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"


def get_v1_url(path):
    return "file:///" + str(path).replace(os.sep, "/").lstrip("/")


def replace_in_databases(directory, old, new):
    for file in directory.rglob("uploads.sqlite"):
        with closing(sqlite3.connect(file)) as database, database:
            for column in ("folded_id", "array_id", "source_url"):
                database.execute(
                    f"UPDATE uploads SET {column} = replace({column}, ?, ?)", (old, new)
                )
    for file in directory.rglob("annotations.sqlite"):
        with closing(sqlite3.connect(file)) as database, database:
            database.create_function("replace_bytes", 3, bytes.replace)
            for column in ("array_id", "source_url"):
                database.execute(f"UPDATE rois SET {column} = replace({column}, ?, ?)", (old, new))
            database.execute(
                "UPDATE rois SET message = replace_bytes(message, ?, ?)",
                (old.encode(), new.encode()),
            )
