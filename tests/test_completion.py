"""Tab completion, also in real shells that are configured as docs/commands.md describes."""

import os
import pty
import re
import select
import subprocess

import pytest
from click.shell_completion import ShellComplete
from project import REPO, Project

from ledger.cli.main import main as ledger_group
from ledger.runners.cli.main import main as runner_group

COMMAND_GROUPS = {"ledger": ledger_group, "runner": runner_group}
OUTPUT_TIMEOUT_SECONDS = 60

# Completion must execute neither the second condition's name nor `config_from.run`.
STUDY = """
    name = "reach"
    seeds = [3, 14]
    tasks = ["door"]
    conditions = { ours = {}, "$(touch executed)" = {} }
    gates.smoke = { run = "true", per = [] }
    stages.train.run = "cp {seed}.json metrics.json"
    stages.train.env.ROW = "{condition}"
    stages.train.checks = ["min(loss) < 1"]
    tables.main = { stage = "train", metrics = ["last(loss)"] }
"""
SWEEP_STUDY = """
    extends = "study.toml"
    name = "lr"
    conditions = false
    sweep.lr = [1, 2]
    config_from.run = "touch executed"
"""


@pytest.fixture(scope="module")
def launched_study(tmp_path_factory):
    """A project with three runs: the gate, a completed training and a failed training."""
    project = Project(tmp_path_factory.mktemp("completion") / "lab")
    project.write_files(
        {
            "studies/reach/study.toml": STUDY,
            "studies/reach/lr.study.toml": SWEEP_STUDY,
            "studies/reach/3.json": '{"loss": [1, 0]}',
            "studies/reach/14.json": '{"loss": 2}',
            "invalid.txt": "[",
        }
    )
    project.run_runner("launch", "studies/reach", "--condition", "ours", exit_code=1)
    return project


@pytest.fixture(scope="module")
def short_run_ids(launched_study):
    return launched_study.query_column("select run_id[:8] from runs order by started")


def get_completions(line):
    """Return the completions of the last word of `line`. `<file>` stands for the shell's own path completion."""
    program, *arguments, incomplete = line.split(" ")
    completer = ShellComplete(COMMAND_GROUPS[program], {}, program, "")
    items = completer.get_completions(arguments, incomplete)
    return [item.value if item.type == "plain" else "<file>" for item in items]


def test_completion_offers_studies_steps_tables_and_runs_without_side_effects(
    launched_study, short_run_ids, monkeypatch
):
    monkeypatch.chdir(launched_study.root)
    monkeypatch.delenv("LEDGER_DIR", raising=False)
    original_stored_bytes = launched_study.read_stored_bytes()
    gate_id, completed_id, failed_id = short_run_ids
    expected_completions = {
        "runner launch ": ["studies/reach/lr.study.toml", "studies/reach"],
        "runner launch studies/reach ": ["smoke", "train"],
        "runner launch studies/reach --seed 1": ["14"],
        "runner launch studies/reach --task ": ["door"],
        "runner launch studies/reach --condition ": ["ours"],
        "runner launch studies/reach/lr.study.toml --condition ": ["lr-1", "lr-2"],
        "runner launch invalid.txt ": [],
        "runner launch missing ": [],
        "runner status ../": ["<file>"],
        "runner freeze studies/reach --keep ": ["train"],
        "runner retry ": [failed_id],
        "runner exec python ": ["<file>"],
        "ledger table ": ["reach"],
        "ledger table reach ": ["main"],
        "ledger table missing ": [],
        "ledger table reach --format l": ["latex"],
        "ledger demote reach ": ["ours"],
        "ledger plot --metric ": ["loss"],
        "ledger plot reach --stage ": ["train"],
        "ledger runs --status a": ["aborted"],
        "ledger show ": [failed_id, completed_id, gate_id],
        f"ledger diff {gate_id} {completed_id[:7]}": [completed_id],
        "ledger pull ": ["<file>"],
    }
    assert {line: get_completions(line) for line in expected_completions} == expected_completions
    assert launched_study.read_stored_bytes() == original_stored_bytes
    assert not list(launched_study.root.rglob("executed"))


def read_setup_command(shell_name):
    """Return the command that enables completion in `shell_name`, from the table in docs/commands.md."""
    match = re.search(rf"\| {shell_name} \|.*?\| `(.*)` \|", (REPO / "docs/commands.md").read_text())
    return match[1].replace("\\|", "|")


@pytest.mark.parametrize(
    "shell_command",
    [
        "bash --norc",
        pytest.param("zsh -f", marks=pytest.mark.requires("zsh")),
        pytest.param("fish --no-config", marks=pytest.mark.requires("fish")),
    ],
)
def test_tab_completes_command_line_in_shell(launched_study, short_run_ids, shell_command):
    shell_name = shell_command.split()[0]
    setup_command = read_setup_command(shell_name)
    environment = launched_study.env | {"TERM": "xterm", "HOME": str(launched_study.root.parent)}
    if shell_name == "zsh":
        setup_command = f"autoload compinit; compinit -D -u; {setup_command}"
        environment["TERM"] = "dumb"
    controller_descriptor, terminal_descriptor = pty.openpty()
    process = subprocess.Popen(
        ["setsid", "--ctty", *shell_command.split(), "-i"],
        cwd=launched_study.root,
        env=environment,
        stdin=terminal_descriptor,
        stdout=terminal_descriptor,
        stderr=terminal_descriptor,
    )

    def send_keys_and_wait(keys, expected_output):
        os.write(controller_descriptor, keys.encode())
        output = b""
        while expected_output.encode() not in output:
            readable, _, _ = select.select([controller_descriptor], [], [], OUTPUT_TIMEOUT_SECONDS)
            assert readable, output
            output += os.read(controller_descriptor, 4096)

    try:
        # The quotes keep the terminal's echo of the command from matching.
        send_keys_and_wait(f"{setup_command}; echo rea''dy\n", "ready")
        send_keys_and_wait("runner lau\tstudies/reach smo\t--dry\t\n", "would run smoke")
        send_keys_and_wait(f"ledger sho\t{short_run_ids[0][:6]}\t\n", "source_hash")
    finally:
        process.kill()
        process.wait()
        os.close(controller_descriptor)
        os.close(terminal_descriptor)


@pytest.mark.parametrize("program", COMMAND_GROUPS)
def test_help_truncates_no_sentence(program, capsys):
    group = COMMAND_GROUPS[program]
    assert group.commands
    for arguments in ([], *([name] for name in group.commands)):
        assert group.main([*arguments, "--help"], standalone_mode=False) == 0
        help_text = capsys.readouterr().out
        assert help_text.startswith("Usage: ")
        assert re.findall(r"[a-z,]\.\.\.", help_text) == []
