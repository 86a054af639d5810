"""The committed evidence, and the tables that docs/roller.md builds from it. No test here needs a simulator."""

from project import REPO

STUDY_DIRECTORY = REPO / "studies/roller_standup"
STUDY_NAME = "roller_standup_gpu"
DOC_PATH = REPO / "docs/roller.md"


def test_evidence_verifies_and_reproduces_documented_tables(project):
    project.run_ledger("pull", STUDY_DIRECTORY / f"evidence/{STUDY_NAME}.zip")
    assert " 0 faults in 30 runs" in project.run_ledger("verify").stdout
    assert project.run_ledger("verify", STUDY_DIRECTORY / "evidence/improved_seed_0.onnx").stdout.startswith(
        "canonical"
    )
    assert project.run_ledger("sql", "from runs").stderr == ""
    assert [row["verdict"] for row in project.get_table(STUDY_NAME, "replay")] == ["fail", "pass"]

    doc_text = DOC_PATH.read_text()
    assert doc_text.count("Ledger state") == 4
    project.run_ledger("table", STUDY_NAME, "--check", DOC_PATH)
    project.write_files({"altered.md": doc_text.replace("| 9.4 |", "| 8.9 |")})
    project.run_ledger("table", STUDY_NAME, "--check", "altered.md", exit_code=1)


def test_friction_table_excludes_episodes_that_span_friction_change(project):
    project.write_files(
        {
            "study.toml": """
                name = "friction"
                seeds = [0, 1]
                stages.train.run = "python train.py {seed}"
                tables.friction.query = "friction.table.sql"
            """,
            "friction.table.sql": (STUDY_DIRECTORY / "friction.table.sql").read_text(),
            # Episodes that start before the change at iteration 40 are logged until iteration 52.
            "train.py": """
                import sys, ledger
                seed = int(sys.argv[1])
                with ledger.start("train") as run:
                    for step in range(1, 80):
                        if step < 40:
                            score = 9
                            curricula = {"wheel_friction": 0.05, "ground_state_mix/standing_prob": 0.5}
                        else:
                            score = 100 if step < 53 else 5 + seed
                            curricula = {"wheel_friction": 0.02, "ground_state_mix/standing_prob": 0.25}
                        run.log({"Episode_Reward/standing_composite": score, "Curriculum": curricula}, step)
            """,
        }
    )
    project.run_runner("launch", ".")
    [row] = project.get_table("friction")
    expected = {
        "friction": "0.05 to 0.02",
        "iteration": 40,
        "seeds": 2,
        "before": "9.00",
        "after": "5.50",
        "change, least to most": "-4.00 to -3.00",
        "standing starts": "50% to 25%",
    }
    assert {column: row[column] for column in expected} == expected
