"""The query that lists runs. Importing this module does not import DuckDB."""

from __future__ import annotations

from ledger.errors import BadInput, Diagnostic, suggest_choice
from ledger.store.kinds import RunStatus
from ledger.store.layout import Store
from ledger.store.reader import StreamReader

LISTED_STATUSES = (*map(str, RunStatus), "superseded")
"""The values of the `status` column. The views derive `superseded` for an import that a later one replaced."""

_COLUMNS = "run_id, name, study, version, stage, condition, task, seed, status, exit_code, reason, started, ended"
_BRIEF_COLUMNS = "run_id[:8] as run, name, status, date_trunc('second', started) as \"started (UTC)\", reason"


def build_runs_query(store: Store, study: str | None, status: str | None, *, brief: bool = False) -> str:
    """Return a query for the runs of `study` with `status`, oldest first. With `brief`, the columns fit a terminal.

    Raise `BadInput` if `study` or `status` is unknown.
    """
    from ledger.query.database import quote_literal

    filters = []
    if study:
        from ledger.study.freezes import get_study_partition

        get_study_partition(StreamReader(store), study)  # Raises for an unknown study.
        filters.append(f"study = {quote_literal(study)}")
    if status is not None:
        if status not in LISTED_STATUSES:
            raise BadInput(Diagnostic(f"unknown status '{status}'", suggest_choice(str(status), LISTED_STATUSES)))
        filters.append(f"status = {quote_literal(status)}")
    columns = _BRIEF_COLUMNS if brief else _COLUMNS
    return f"select {columns} from attempts where {' and '.join(filters) or 'true'} order by started"
