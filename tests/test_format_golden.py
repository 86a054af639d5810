"""Pins format 1: the hashes that decide whether evidence is stale, and the bytes of each kind of event.

`stores/format-1.golden.json` was recorded with release 0.3.0. Never regenerate it: a difference is a format change.
"""

import json
import re

import pytest
from project import REPO

GOLDEN_PATH = REPO / "tests/stores/format-1.golden.json"

FILES = {
    "study.toml": """
        name = "pinned"
        seeds = [0, 1]
        tasks = ["near", "far"]
        deviations = ["a reduced budget"]
        exclude = [{ condition = "slow", task = "far", reason = "too slow" }]

        [inputs]
        clip = "data/clip.txt"

        [config]
        lr = 1e-05
        limit = inf
        title = "naïve"
        net = { width = 8, layers = [1, 2.0] }

        [conditions.fast]
        lr = 0.01
        [conditions.slow]

        [gates.smoke]
        run = "python smoke.py {config}"
        env = { B = "2", A = "1" }
        checks = ["reload_error <= 1e-5", "finite(reload_error)"]

        [stages.train]
        needs = ["smoke"]
        run = "python train.py {seed} {config.lr} {inputs.clip}"
        source = ["train.py"]
        timeout = 600
        outputs = { policy = "model_*.pt" }
        resume = { from = "model_*.pt", add = "--load {resume.checkpoint}" }

        [stages.eval]
        needs = ["train"]
        run = "python evaluate.py {train.policy}"
        requires = { "train.policy" = ["loss < 1"] }
        episodes = { count = 2, success = ["error <= 0.15"] }

        [tables.main]
        stage = "eval"
        metrics = ["mean(error)"]
        success = ["mean(error) <= 0.15"]
        pass = "1/2"
    """,
    "student.study.toml": """
        name = "student"
        seeds = [0]

        [inputs]
        teacher = { study = "pinned", output = "train.policy", condition = "fast", task = "near" }

        [stages.distil]
        run = "python evaluate.py {inputs.teacher}"
    """,
    "data/clip.txt": "clip",
    "smoke.py": "open('metrics.json', 'w').write('{\"reload_error\": 0}')",
    "train.py": """
        import os, sys
        print("training")
        open("metrics.json", "w").write('{"loss": 0.25}')
        open("model_1.pt", "w").write(" ".join(sys.argv[1:3]))
        sys.exit(3 if os.environ.get("CRASH") else 0)
    """,
    "evaluate.py": "open('metrics.json', 'w').write('{\"error\": [0.1, 0.125]}')",
    "notebook.py": """
        import ledger
        with ledger.start("notebook", config={"seed": 4}) as run:
            run.use("data/clip.txt")
            run.log({"x": 1.5, "nan": float("nan"), "phase": "warm-up"}, step=3)
            run.save("data/clip.txt")
    """,
    "scores.csv": "algorithm,task,seed,score\na,t,0,1\na,t,1,2\n",
    ".gitignore": "old/\n",
    "old/run/config.yaml": "seed: 3\n",
    "old/run/model_5.pt": "old weights",
}

# Values that depend on the clock, the host, a library's version or the wording of a message.
VARIABLE_TEXT = re.compile(
    r'"(time|written)":\d+|"(facets|evidence)":\{[^}]*\}|"(notes|parts|hashes)":\[.*?\](?=,")'
    r'|"(stream|hash|store|run|folder|launch|parquet|texts|log|git|environment|command|basis|grid|place|originals'
    r'|reasons|reason|detail|base_unknown)":"(?:[^"\\]|\\.)*"'
)


def record_every_kind_of_event(project):
    project.write_files(FILES)
    project.commit()
    project.run_runner("launch", ".", "train", exit_code=3)
    project.run_runner("launch", ".", "smoke")
    one_cell = ["--seed", 0, "--condition", "fast", "--task", "near"]
    project.run_runner("launch", ".", "train", *one_cell, env={"CRASH": "1"}, exit_code=1)
    project.run_runner("retry", project.get_run_id("status = 'failed'"), "--reason", "a crash")
    project.run_runner("launch", ".", "--jobs", 2)
    project.run_runner("launch", "student.study.toml")
    project.edit_file("train.py")
    project.run_runner("freeze", ".", "--reason", "an edit", "--keep", "train")
    project.run_ledger("demote", "pinned", "slow", "--reason", "a diagnostic")
    project.run_python("exec(open('notebook.py').read())")
    project.run_runner("exec", "--name", "joined", "--", "python", "notebook.py")
    project.run_ledger("import", "scores.csv", "old")
    project.run_ledger("attach", project.get_run_id("status = 'imported'"), "--no-base", "--reason", "from its author")
    project.run_ledger("gc", "--containing", "warm-up", "--evidence", "--reason", "space")


def read_pinned_values(project):
    lines = [line for path in project.store.glob("events/*/*.jsonl") for line in path.read_text().splitlines()]
    freezes = [event["payload"] for event in map(json.loads, lines) if event["kind"] == "freeze"]
    documents = {}
    for freeze in freezes:
        for role in ("basis", "grid"):
            text = project.get_blob_path(freeze["blobs"][role]).read_text()
            # A basis names the commit, and a grid names its bases.
            text = re.sub(r'"(git|basis|folder|run_id|text)":"[^"]*"', r'"\1":…', text)
            documents[f"{freeze['study']} {freeze['version']} {role}"] = re.sub(r'"bases":\[.*?\]', '"bases":…', text)
    masked_lines = (VARIABLE_TEXT.sub(lambda match: f'"{match[match.lastindex]}":…', line) for line in lines)
    return {
        "freeze_ids": sorted(freeze["freeze"] for freeze in freezes),
        "cell_keys": sorted(set(re.findall(r'"key":"(\w+)"', "".join(documents.values())))),
        "source_hashes": sorted(set(re.findall(r'"source_hash":"(\w+)"', "".join(lines)))),
        "documents": dict(sorted(documents.items())),
        "events": sorted(set(masked_lines)),
    }


@pytest.fixture
def golden():
    return json.loads(GOLDEN_PATH.read_text())


def test_hashes_documents_and_event_bytes_match_format_1(project, golden):
    record_every_kind_of_event(project)
    actual = read_pinned_values(project)
    assert actual.keys() == golden.keys()
    for name, expected in golden.items():
        assert actual[name] == expected, name


def test_golden_file_has_every_event_kind_of_an_intact_store(golden):
    documented = re.findall(r"(?m)^\| ((?:`\w+`(?:, )?)+) \| (?:first|in a|once|last|alone)", read_format_page())
    expected_kinds = set(re.findall(r"\w+", " ".join(documented))) - {"damage"}
    assert set(re.findall(r'"kind":"(\w+)","payload"', "".join(golden["events"]))) == expected_kinds


def read_format_page():
    return (REPO / "docs/format.md").read_text()
