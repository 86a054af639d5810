"""Helpers for the tests of plots and reports: a study with everything that they must disclose, mask or escape."""

import base64
import gzip
import re

MARKUP_NAME = """<img src=x onerror=alert(1)></script>"'+datum.x+'\\ {y}"""
TOKEN = "hf_" + "aB3dE5fG7h" * 4

STUDY = f"""
name = "walk"
seeds = [0, 1, 2]
source = ["*.py"]
deviations = ["a stand-in model"]
proxies = ["force"]
conditions = {{ base = {{ gain = 1 }}, ours = {{ gain = 2 }} }}
gates.smoke = {{ run = "python smoke.py", checks = ["reload_error <= 1e-5"] }}

[config]
note = '''{MARKUP_NAME}'''
data = "/home/marguerite/motions/walk.npz"

[stages.train]
needs = ["smoke"]
run = "python train.py {{config.gain}} {{seed}} {{config.data}}"
outputs = {{ policy = "model.pt" }}

[tables.main]
stage = "train"
conditions = {{ base = "base", ours = '''{MARKUP_NAME}''' }}
metrics = ["last(reward)"]
success = ["last(reward) >= 40"]
pass = "2/3"

[tables.per_seed]
stage = "train"
metrics = ["last(reward)"]
show = "seeds"

[tables.pooled]
stage = "train"
metrics = ["last(reward)"]
show = "aggregates"

[tables.custom]
query = "custom.table.sql"
"""

TRAIN_SCRIPT = f"""
import sys, ledger
gain, seed = map(int, sys.argv[1:3])
is_crashing = (gain, seed) == (1, 1)
frictions = [0.05] * 10 + [0.031] + [0.02] * 29
with ledger.start() as run:
    for step in range(20 if is_crashing else 40):
        curriculum = {{"Curriculum/friction": frictions[step], "Curriculum/terrain": step / 7}}
        run.log({{"reward": gain * step + seed**2, "force": 1 + step, {MARKUP_NAME!r}: step, **curriculum}}, step)
    open("model.pt", "w").write(str((gain, seed)))
sys.exit(is_crashing)
"""


def launch_walk_study(project):
    """Launch `STUDY` from a worktree with uncommitted changes, and return `project`.

    The first launch is refused. Seed 1 of `base` crashes at step 20, and seed 2 of `ours` is never launched.
    """
    project.write_files(
        {
            "study.toml": STUDY,
            "train.py": TRAIN_SCRIPT,
            "smoke.py": "open('metrics.json', 'w').write('{\"reload_error\": 3e-7}')\n",
            "hub.py": f"login('{TOKEN}')\n",
            "notes.md": "ideas\n",
            "custom.table.sql": "select count(*) as planned from cells",
        }
    )
    project.commit()
    project.edit_file("train.py", new="# uncommitted, by marguerite <b>\n")
    project.edit_file("hub.py", TOKEN, "from the environment")
    project.edit_file("notes.md", new="a private thought\n")
    project.run_runner("launch", ".", "train", exit_code=3)
    project.run_runner("launch", ".", "--seed", "0", "--seed", "1", "--jobs", "2", exit_code=1)
    project.run_runner("launch", ".", "train", "--condition", "base", "--seed", "2")
    return project


def read_report_json(path):
    """Return the JSON text that is embedded, compressed, in the HTML report at `path`."""
    encoded_data = re.search(r'id="data">(.*?)<', path.read_text())[1]
    return gzip.decompress(base64.b64decode(encoded_data)).decode()
