"""Gatebook's ledger: record runs with `start`, and query, audit and share them. docs/python.md describes the API.

The runner's functions are in `ledger.runners.api`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ledger.errors import BadInput, Damaged, Diagnostic, LedgerError, Refused

if TYPE_CHECKING:
    from ledger.api.audit import verify_checkpoints, verify_store, write_anchor
    from ledger.api.importing import attach_links, import_runs, import_scores
    from ledger.api.plots import write_plot, write_report
    from ledger.api.runs import (
        RestoreResult,
        diff_runs,
        get_run,
        list_runs,
        read_log,
        refresh_database,
        restore_file,
        restore_source,
        results,
        sql,
    )
    from ledger.api.sharing import (
        DropResult,
        delete_temporary_files,
        drop_blobs,
        export_store,
        list_blobs,
        pull_store,
        push_store,
    )
    from ledger.api.tables import check_table, demote_condition, format_table, get_table, get_table_sql
    from ledger.audit.lineage import CheckpointTrace
    from ledger.audit.verify import AnchorResult, AuditResult
    from ledger.importers.attach import AttachResult
    from ledger.importers.runs import RunImportResult
    from ledger.importers.scores import ScoreImportResult
    from ledger.query.lookup import RunDetails
    from ledger.query.run_diff import RunDiff
    from ledger.sharing.export import ExportResult
    from ledger.sharing.garbage_collection import BlobInfo
    from ledger.sharing.merge import MergeResult
    from ledger.tables.check import TableCheckResult
    from ledger.tracking.run import Run, start

__all__ = [
    "AnchorResult",
    "AttachResult",
    "AuditResult",
    "BadInput",
    "BlobInfo",
    "CheckpointTrace",
    "Damaged",
    "Diagnostic",
    "DropResult",
    "ExportResult",
    "LedgerError",
    "MergeResult",
    "Refused",
    "RestoreResult",
    "Run",
    "RunDetails",
    "RunDiff",
    "RunImportResult",
    "ScoreImportResult",
    "TableCheckResult",
    "attach_links",
    "check_table",
    "delete_temporary_files",
    "demote_condition",
    "diff_runs",
    "drop_blobs",
    "export_store",
    "format_table",
    "get_run",
    "get_table",
    "get_table_sql",
    "import_runs",
    "import_scores",
    "list_blobs",
    "list_runs",
    "pull_store",
    "push_store",
    "read_log",
    "refresh_database",
    "restore_file",
    "restore_source",
    "results",
    "sql",
    "start",
    "verify_checkpoints",
    "verify_store",
    "write_anchor",
    "write_plot",
    "write_report",
]

# Each module is imported when one of its names is first used, so that `import ledger` costs almost nothing.
_NAMES_BY_MODULE = {
    "ledger.api.audit": ["verify_checkpoints", "verify_store", "write_anchor"],
    "ledger.api.importing": ["attach_links", "import_runs", "import_scores"],
    "ledger.api.plots": ["write_plot", "write_report"],
    "ledger.api.runs": [
        "RestoreResult",
        "diff_runs",
        "get_run",
        "list_runs",
        "read_log",
        "refresh_database",
        "restore_file",
        "restore_source",
        "results",
        "sql",
    ],
    "ledger.api.sharing": [
        "DropResult",
        "delete_temporary_files",
        "drop_blobs",
        "export_store",
        "list_blobs",
        "pull_store",
        "push_store",
    ],
    "ledger.api.tables": ["check_table", "demote_condition", "format_table", "get_table", "get_table_sql"],
    "ledger.audit.lineage": ["CheckpointTrace"],
    "ledger.audit.verify": ["AnchorResult", "AuditResult"],
    "ledger.importers.attach": ["AttachResult"],
    "ledger.importers.runs": ["RunImportResult"],
    "ledger.importers.scores": ["ScoreImportResult"],
    "ledger.query.lookup": ["RunDetails"],
    "ledger.query.run_diff": ["RunDiff"],
    "ledger.sharing.export": ["ExportResult"],
    "ledger.sharing.garbage_collection": ["BlobInfo"],
    "ledger.sharing.merge": ["MergeResult"],
    "ledger.tables.check": ["TableCheckResult"],
    "ledger.tracking.run": ["Run", "start"],
}

if not TYPE_CHECKING:  # A visible `__getattr__` would make type checkers accept any misspelled name.

    def __getattr__(name: str) -> object:
        from importlib import import_module

        for module_name, names in _NAMES_BY_MODULE.items():
            if name in names:
                value = getattr(import_module(module_name), name)
                globals()[name] = value
                return value
        raise AttributeError(f"module 'ledger' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
