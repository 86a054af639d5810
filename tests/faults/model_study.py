"""The real files of the study that model.py describes."""

from model import REQUIRED_SUCCESS_COUNT, CellKey

STUDY = """
name = "reach"
seeds = {seeds}
config = {{ lr = {worktree.lr_a}, scale = {worktree.scale} }}
conditions = {{ a = {{}}, b = {{ lr = {worktree.lr_b} }} }}

[gates.smoke]
run = "sh smoke.sh {{condition}} {{config.lr}} {{config.scale}}"
checks = ["score >= 0"]

[stages.train]
needs = ["smoke"]
source = ["train.sh", "work.sh"]
run = "sh train.sh {{condition}} {{seed}} {{config.lr}} {{config.scale}}"
outputs = {{ policy = "policy" }}

[stages.eval]
needs = ["train"]
source = ["eval.sh", "work.sh"]
run = "sh eval.sh {{train.policy}} {{config.scale}}"

[tables.main]
stage = "eval"
metrics = ["score"]
success = ["score >= {worktree.threshold}"]
pass = "{required_count}/{seed_count}"
"""

# Each run appends the revisions and values that it really had to $CALLS. Its outcome, which is a score or a kind of
# failure, comes from an environment variable, since those are in no cell key.
WORK_SCRIPT = """
echo "$call" >> "$CALLS"
set -- $call
eval "outcome=\\$OUTCOME_$1_$2_$3"
case $outcome in
    abort) exit 9 ;;
    interrupt) kill -TERM $PPID; exec sleep 60 ;;
    kill) kill -KILL $PPID; exit ;;
    crash) echo '{"score": 9}' > metrics.json; exit 7 ;;
    *) echo "{\\"score\\": $outcome}" > metrics.json ;;
esac
"""
SMOKE_SCRIPT = """
call="smoke $1 None $(sed -n 's/^revision=//p' train.sh) $2 $3 $(sed -n 's/^revision=//p' eval.sh)"
. ./work.sh
"""
TRAIN_SCRIPT = """
revision={revision}
echo $1 $2 $revision $3 $4 >policy
call="train $(cat policy)"
. ./work.sh
"""
EVAL_SCRIPT = """
revision={revision}
call="eval $(cat "$1") $revision $2"
. ./work.sh
"""


def build_study_files(worktree):
    """Return the content of each file of the model's `worktree`, by name."""
    study = STUDY.format(
        worktree=worktree,
        seeds=list(worktree.seeds),
        required_count=REQUIRED_SUCCESS_COUNT,
        seed_count=len(worktree.seeds),
    )
    return {
        "study.toml": study,
        "work.sh": WORK_SCRIPT,
        "smoke.sh": SMOKE_SCRIPT,
        "train.sh": TRAIN_SCRIPT.format(revision=worktree.train_revision),
        "eval.sh": EVAL_SCRIPT.format(revision=worktree.eval_revision),
    }


def build_outcome_environment(outcomes):
    """Return the environment variables that give each cell its outcome. `outcomes` is indexed by `CellKey`."""
    return {f"OUTCOME_{key.step}_{key.condition}_{key.seed}": str(outcome) for key, outcome in outcomes.items()}


def parse_call(line):
    """Return the `CellKey` of the run that appended `line` to $CALLS."""
    step, condition, seed, *inputs = line.split()
    return CellKey(step, condition, None if seed == "None" else int(seed), tuple(map(int, inputs)))
