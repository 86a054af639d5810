"""trackio, read through its SQL interface. It has no call for last values, and reading each run's log is far slower."""

import json
import os
import sys

STORE_DIRECTORY = "trackio-store"
os.environ["TRACKIO_DIR"] = os.path.abspath(STORE_DIRECTORY)


def start_run(name):
    import trackio

    run = trackio.init("bench", name, embed=False, auto_log_gpu=False, auto_log_cpu=False, capture_console=False)
    return run.log, trackio.finish


def insert_run(name, rows):
    from trackio.sqlite_storage import SQLiteStorage

    SQLiteStorage.bulk_log("bench", name, rows, steps=list(range(len(rows))))


def _query_rows(sql):
    from trackio.sqlite_storage import SQLiteStorage

    return SQLiteStorage.query_project("bench", sql, max_rows=sys.maxsize >> 33)["rows"]


def read_last_values():
    last_values = []
    for row in _query_rows("select run_name, max(step), cast(metrics as text) as last from metrics group by run_name"):
        last_values.extend((row["run_name"], name, value) for name, value in json.loads(row["last"]).items())
    return last_values


def read_history(name):
    return _query_rows(f"""select run_name, step, cast(metrics as text) ->> '$."{name}"' as value from metrics""")
