"""Gatebook with its default settings."""

import ledger

STORE_DIRECTORY = ".ledger"


def start_run(name):
    run = ledger.start(name)
    return run.log, run.finish


def read_last_values():
    return ledger.results()


def read_history(name):
    return ledger.sql("select run_id, step, value from metrics where name = ?", [name])
