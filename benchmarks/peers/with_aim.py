"""Aim with a local repository, without system metrics or terminal capture."""

STORE_DIRECTORY = ".aim"


def start_run(name):
    from aim import Run

    run = Run(repo=".", experiment=name, system_tracking_interval=None, capture_terminal_logs=False)

    def log_values(values, step):
        run.track(values, step=step)

    return log_values, run.close


def index_runs():
    """Rebuild the index. Aim's readers see a run only after this or `aim up` has indexed it."""
    from aim import Repo

    Repo(".")._recreate_index()


def _iterate_runs():
    from aim import Repo

    return Repo(".").iter_runs()


def read_last_values():
    last_values = []
    for run in _iterate_runs():
        metrics = run.collect_sequence_info("metric")["metric"]
        last_values.extend(metric["values"]["last"] for metric in metrics)
    return last_values


def read_history(name):
    from aim.storage.context import Context

    points = []
    for run in _iterate_runs():
        metric = run.get_metric(name, Context({}))
        if metric:
            points.extend(metric.data.view("val").items())
    return points
