"""Fixed sequences for rare cases that the random model test can reach."""

import os
import signal
import sys

import psutil
import pytest
from in_process import get_json_rows, invoke_ledger
from model import Freeze, Worktree
from model_study import build_outcome_environment, build_study_files
from project import wait_until


def test_site_unaware_of_first_runs_cannot_supersede_them(make_project):
    strict_worktree = Worktree(seeds=(0,), threshold=7)
    first_site = make_project("first")
    second_site = make_project("second")
    for site in (first_site, second_site):
        site.write_files(build_study_files(strict_worktree))
        site.env |= build_outcome_environment(dict.fromkeys(Freeze(strict_worktree).build_cells(), 5))

    first_site.run_runner("launch", ".", "smoke")
    invoke_ledger(second_site, "pull", first_site.root)
    first_site.run_runner("launch", ".")
    second_site.write_files(build_study_files(strict_worktree._replace(threshold=5)))
    second_site.run_runner("freeze", ".")
    invoke_ledger(first_site, "pull", second_site.root)
    invoke_ledger(second_site, "pull", first_site.root)

    for site, verdict, peer_verdict in ((first_site, "fail", "pass"), (second_site, "pass", "fail")):
        assert "has a fork" in site.run_runner("launch", ".", exit_code=3).stderr
        row = get_json_rows(site, "table", "reach")[0]
        assert row["verdict"] == verdict
        assert any("fork" in disclosure and peer_verdict in disclosure for disclosure in row["disclosures"])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets another process signal one thread")
def test_signal_delivered_to_non_main_thread_stops_launch(study):
    launcher = study.start("runner", "launch", ".", env={"HANG": "0"})
    wait_until(study.read_calls)
    thread_ids = [thread.id for thread in psutil.Process(launcher.pid).threads() if thread.id != launcher.pid]
    os.kill(min(thread_ids), signal.SIGTERM)
    assert launcher.wait(30) == 128 + signal.SIGTERM
