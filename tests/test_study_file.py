"""Parsing and validation of a study file."""

import json
import random

import pytest
from project import STUDY

from ledger import BadInput
from ledger.runners.studyfile.study_file import read_plan
from ledger.runners.studyfile.toml_reader import Document

TRAIN_NEEDS = 'needs = ["smoke"]'


@pytest.mark.parametrize(
    ("old", "new", "expected_fragments"),
    [
        ("seeds =", "seed =", ["study.toml:3: seed: unknown key", "did you mean 'seeds'?"]),
        (TRAIN_NEEDS, 'neds = ["smoke"]', ["study.toml:13: stages.train.neds", "did you mean 'needs'?"]),
        ("[tables.main]", "[Tables.main]", ["study.toml:22: Tables", "did you mean 'tables'?"]),
        (TRAIN_NEEDS, 'needs = ["smok"]', ["study.toml:13: stages.train.needs", "did you mean 'smoke'?"]),
        (TRAIN_NEEDS, 'needs = ["eval"]', ["a cycle", "train needs eval"]),
        ("[0, 1, 2]", "[0, 1, 1]", ["study.toml:3: seeds", "1 is listed twice"]),
        ("[0, 1, 2]", "[0, 1, -1]", ["by a random one"]),
        ("[0, 1, 2]", "[0, 1, true]", ["must be an integer"]),
        ("<= 1e-5", "=< 1e-5", ["study.toml:10: gates.smoke.checks", "no comparison '=<'"]),
        ("<= 1e-5", "<= 1e-5 and x > 1", ["one comparison"]),
        ("reload_error <=", "0 <=", ["neither side is a metric"]),
        ("<= 1e-5", "< 'a'", ["== or !="]),
        ("count(error)", "cuont(error)", ["did you mean 'count'?"]),
        ("{seed}", "{sede}", ["study.toml:14: stages.train.run", "did you mean 'seed'?"]),
        ("{config.lr}", "{lr}", ["did you mean 'config.lr'?"]),
        ("{config.lr}", "{config.lrr}", ["did you mean 'lr'?"]),
        ("{train.policy}", "{train.polcy}", ["did you mean 'train.policy'?"]),
        ("{train.policy}", "{task}", ["the study has no tasks"]),
        ("smoke.py {config}", "smoke.py {seed}", ["does not run per seed"]),
        ('needs = ["train"]', "", ["does not need train"]),
        ('needs = ["train"]', 'needs = ["train"]\nper = []', ["pass", "does not run per seed"]),
        ("smoke.py {config}", "smoke.py && true", ["no shell"]),
        ("python smoke.py", "A=1 python smoke.py", ["env = {"]),
        ("smoke.py {config}", "smoke.py 'open", ["cannot split"]),
        (TRAIN_NEEDS, 'timeout = "soon"', ["not a duration"]),
        (TRAIN_NEEDS, 'per = ["seeds"]', ["did you mean 'seed'?"]),
        (TRAIN_NEEDS, 'source = ["trian.py"]', ["stages.train.source", "matches no source file"]),
        ("logs/**", "../**", ["not a path inside"]),
        ('"2/3"', '"2/4"', ["study.toml:26: tables.main.pass", "number of seeds"]),
        ('stage = "eval"', 'stage = "smoke"', ["is a gate, and a table needs a stage"]),
        ("[gates", "[conditions.a]\n[conditions.b]\nlrr = 1\n[gates", ["conditions.b.lrr", "did you mean 'lr'?"]),
        ("[gates", "x = 1\n[conditions.a]\n[conditions.b]\nx = 2\n[gates", ["no stage can distinguish 'b' from 'a'"]),
        ("[config]", '[inputs]\nbase = "missing.pt"\n[config]', ["inputs.base", "there is no file"]),
        ("[config]", '[inputs]\nbase = { path = "train.py", sha256 = "12" }\n[config]', ["64 hex digits"]),
        ("lr = 0.001", "lr = ", ["not valid TOML", "line 6"]),
        ("lr = 0.001", "lr = " + "[" * 5000 + "]" * 5000, ["nests deeper than 32"]),
        ("lr = 0.001", "a." * 20000 + "lr = 1", ["nests deeper than 32"]),
        ("[0, 1, 2]", f"{list(range(3))}\ntasks = {[f't{n}' for n in range(20000)]}", ["the limit is 100,000"]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_study_file_exits_2_before_recording_anything(project, old, new, expected_fragments):
    assert old in STUDY
    project.add_study(STUDY.replace(old, new, 1))
    stderr = project.run_runner("launch", ".", exit_code=2).stderr
    for fragment in expected_fragments:
        assert fragment in stderr
    assert not list(project.store.glob("events/*/*"))


def test_all_validation_errors_are_reported_together(project):
    project.add_study()
    project.edit_file("study.toml", "outputs", "output")
    project.edit_file("study.toml", "[0, 1, 2]", "[0, 1, 2, 2]")
    project.edit_file("study.toml", '["train"]', '["trian"]')
    assert project.run_runner("status", ".", exit_code=2).stderr.count("error:") == 3


def test_bom_and_crlf_do_not_change_study_and_utf16_is_rejected(completed_study):
    completed_study.write_files({"study.toml": b"\xef\xbb\xbf" + STUDY.replace("\n", "\r\n").encode()})
    assert "nothing is outstanding" in completed_study.run_runner("launch", ".").stderr
    completed_study.write_files({"study.toml": STUDY.encode("utf-16")})
    assert "save it as UTF-8" in completed_study.run_runner("launch", ".", exit_code=2).stderr


def test_config_value_is_one_argument_without_shell_expansion(project):
    project.add_study(
        """
        name = "reach"
        seeds = [4]
        [config]
        text = "a b; $(touch executed) {seed} 'q'"
        net = { sizes = [1, 2], on = true, lr = 1e-5 }
        "agent.clip" = inf
        [stages.show]
        run = '''python -c "import json, sys; json.dump({'argv': json.dumps(sys.argv[1:])}, open('metrics.json', 'w'))"
            x={config.text} {config.net.sizes} {config.net.on} {config.net.lr} {config.agent.clip} {{seed}} {seed}'''
        """
    )
    project.run_runner("launch", ".")
    expected = ["x=a b; $(touch executed) {seed} 'q'", "[1,2]", "true", "1e-05", "inf", "{seed}", "4"]
    assert json.loads(project.query_column("select text from texts")[0]) == expected


FUZZ_VALUES = [
    "1",
    "-1.5",
    "true",
    '""',
    '"x"',
    '"{seed}"',
    "[]",
    "[1]",
    '["x", []]',
    "{}",
    "{ a = {} }",
    "1979-05-27",
    "nan",
]
FUZZ_STUDY_KEYS = ["tasks", "source", "inputs.a", "inputs.b.path", "conditions.a", "conditions.b.lr"]
FUZZ_STEP_KEYS = ["per", "env", "env.A", "timeout", "startup", "report", "source", "outputs.o"]


def generate_mutated_study(rng):
    """Return `STUDY` with two more keys. Those and one random line are each deleted or given a random value."""
    lines = STUDY.splitlines()
    step_line_index = lines.index("[stages.eval]") + 2
    lines.insert(step_line_index, f"{rng.choice(FUZZ_STEP_KEYS)} = 1")
    lines.insert(0, f"{rng.choice(FUZZ_STUDY_KEYS)} = 1")
    for index in (0, step_line_index + 1, rng.randrange(len(lines))):
        key, separator, _ = lines[index].partition("=")
        if separator:
            assignment = f"{key}= {rng.choice(FUZZ_VALUES)}"
            lines[index] = rng.choice(["", assignment, assignment])
    return "\n".join(lines)


def test_mutated_study_file_parses_or_raises_bad_input(tmp_path):
    rng = random.Random(0)
    path = tmp_path / "study.toml"
    parsed_names = set()
    error_count = 0
    for _ in range(1500):
        path.write_text(generate_mutated_study(rng))
        try:
            parsed_names.add(read_plan(Document(path, "study.toml"), "study.toml").name)
        except BadInput:
            error_count += 1
    assert "reach" in parsed_names
    assert error_count > 0
