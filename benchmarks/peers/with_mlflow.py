"""MLflow with one batch per step, and with its file store, which logs several times faster than the default SQLite."""

import os
import time

STORE_DIRECTORY = "mlflow-store"
os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"


def _create_client():
    from mlflow import MlflowClient

    return MlflowClient(STORE_DIRECTORY)


def start_run(name):
    from mlflow.entities import Metric

    client = _create_client()
    run_id = client.create_run("0", run_name=name).info.run_id

    def log_values(values, step):
        timestamp = int(time.time() * 1000)
        client.log_batch(run_id, [Metric(key, float(value), timestamp, step) for key, value in values.items()])

    return log_values, lambda: client.set_terminated(run_id)


def read_last_values():
    last_values = []
    for run in _create_client().search_runs(["0"], max_results=50_000):
        last_values.extend(run.data.metrics.items())
    return last_values


def read_history(name):
    client = _create_client()
    points = []
    for run in client.search_runs(["0"], max_results=50_000):
        points.extend(client.get_metric_history(run.info.run_id, name))
    return points
