"""DVCLive with a directory for each run. It saves no experiment, and writes its summary only when a run finishes.

The readers are those of `dvc metrics show` and `dvc plots show`, which need `dvc init` and a commit.
"""

from pathlib import Path

STORE_DIRECTORY = "dvclive-store"


def start_run(name):
    from dvclive import Live

    live = Live(f"{STORE_DIRECTORY}/{name}", save_dvc_exp=False, dvcyaml=False)

    def log_values(values, step):
        live.step = step
        for key, value in values.items():
            live.log_metric(key, float(value))

    return log_values, live.end


def read_last_values():
    from dvc.api import metrics_show

    paths = [str(path) for path in Path(STORE_DIRECTORY).glob("*/metrics.json")]
    return [(key, value) for key, value in metrics_show(*paths).items() if not key.endswith("step")]


def read_history(name):
    from dvc.repo import Repo

    paths = [str(path) for path in Path(STORE_DIRECTORY).glob(f"*/plots/metrics/{name}.tsv")]
    plots = next(Repo().plots.collect(paths))
    points = []
    for source in plots["workspace"]["sources"]["data"].values():
        points.extend(source["data_source"]()["data"])
    return points
