"""One adapter module for each tool, with the fastest ordinary settings that were found.

An adapter works in the current directory. A peer's adapter imports the peer inside its functions, so that the adapter
can be imported where the peer is not installed. The interface is:

- `STORE_DIRECTORY`: the directory that contains the points.
- `start_run(name)`: return the new run's `log(values, step)` and `finish()` functions.
- `read_last_values()`: return one item for each run and metric.
- `read_history(name)`: return one item for each point of that metric, in all runs.
- `insert_run(name, rows)`, optional: record a whole run in bulk.
- `index_runs()`, optional: make the recorded runs visible to the readers.
"""

GATEBOOK = "Gatebook"

ADAPTER_MODULES = {
    GATEBOOK: "peers.with_gatebook",
    "tensorboardX": "peers.with_tensorboardx",
    "TensorBoard": "peers.with_tensorboard",
    "trackio": "peers.with_trackio",
    "W&B": "peers.with_wandb",
    "MLflow": "peers.with_mlflow",
    "Aim": "peers.with_aim",
    "DVC": "peers.with_dvc",
}
