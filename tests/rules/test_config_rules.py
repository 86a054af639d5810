"""Config resolution. Each `test_rule_NN` tries to violate that rule of docs/rules.md."""

import json
import random

import pytest
import yaml
from project import REPO, STUDY

from ledger.config import (
    diff_configs,
    flatten_config,
    get_config_value,
    intersect_configs,
    merge_configs,
    replace_config_value,
    walk_config,
)
from ledger.formats.documents import read_document
from ledger.runners.studyfile.value_matching import find_misspelled_key, is_equivalent_value

RECIPE = """
seed: 42
algo: {lr: 1e-5, epochs: 5, action_dim: 65}
observations: {height: 1, pose: 2, contact: 3}
"""
COPY_CONFIG_SCRIPT = "import shutil, sys; shutil.copy(sys.argv[1], 'received.txt')"
STUDY_HEADER = 'name = "reach"\nseeds = [0, 1]\n'
TRAIN_STAGE = '\n[stages.train]\nrun = "python copy_config.py {config}"\noutputs = { received = "received.txt" }\n'
# Composes a config as Hydra does. It prints the config with --cfg, and otherwise writes config.yaml.
COMPOSE_SCRIPT = """
    import os, sys, yaml
    config = {"seed": 0, "name": "", "env": {"task": "", "rewards": {"up": {"weight": 1.0}}}, "lr": 0.1}
    for argument in sys.argv[1:]:
        key, separator, value = argument.partition("=")
        if not separator or key == os.environ.get("IGNORED_OVERRIDE"):
            continue
        *table_names, leaf_name = key.split(".")
        table = config
        for table_name in table_names:
            table = table[table_name]
        table[leaf_name] = yaml.safe_load(value)
    config["name"] = f"v0_{config['env']['task']}_s{config['seed']}"
    if os.environ.get("TUNED_SEED") == str(config["seed"]):
        config["lr"] = 0.5
    yaml.dump(config, sys.stdout if "--cfg" in sys.argv else open("config.yaml", "w"), sort_keys=False)
"""


def write_study(project, study_text, extra_files=None):
    """Write `study_text` as study.toml, with this module's scripts, recipe.yaml and `extra_files`."""
    files = {
        "study.toml": study_text,
        "copy_config.py": COPY_CONFIG_SCRIPT,
        "compose.py": COMPOSE_SCRIPT,
        "recipe.yaml": RECIPE,
    }
    project.write_files(files | (extra_files or {}))


def get_stage_configs(project):
    """Return the config of each stage run, by "CONDITION [TASK] SEED"."""
    query = "select concat_ws(' ', condition, task, seed) as cell, config from runs where kind = 'stage'"
    return {row["cell"]: json.loads(row["config"]) for row in project.query_rows(query)}


def assert_launch_outcome(project, failure_reason, env=None):
    """Launch the study. Assert that its only run fails with `failure_reason`, or completes if that is None."""
    if failure_reason is None:
        project.run_runner("launch", ".", env=env)
        assert project.query_column("select status from runs") == ["completed"]
    else:
        assert failure_reason in project.run_runner("launch", ".", env=env, exit_code=1).stderr


@pytest.mark.parametrize(
    ("file_name", "text"),
    [
        ("c.yaml", "\ufeffseed: 42\r\nterms: {b: 1, a: 2}\r\nlr: 1e-5\r\n"),
        ("c.JSON", '\ufeff{"seed": 42.0, "terms": {"b": 1, "a": 2}, "lr": 1e-5}'),
        ("c.toml", "\ufeffseed = '42'\r\nterms = { b = 1, a = 2 }\r\nlr = 1e-5\r\n"),
    ],
)
def test_config_file_is_frozen_per_cell_with_key_order_preserved(project, file_name, text):
    settings = f'config_from = "{file_name}"\n[conditions.low]\n[conditions.high]\n"terms.a" = 7\n'
    write_study(project, STUDY_HEADER + settings + TRAIN_STAGE, {file_name: text.encode()})
    project.run_runner("launch", ".")
    assert json.dumps(get_stage_configs(project)["high 1"]) == '{"seed": 1, "terms": {"b": 1, "a": 7}, "lr": 1e-05}'
    received = next(project.root.glob(".ledger-runs/*/train-low-seed-0-*/received.txt")).read_text()
    assert yaml.safe_load(received) == json.loads(received) == {"seed": 0, "terms": {"b": 1, "a": 2}, "lr": 1e-5}


def test_reordering_config_keys_is_a_change_and_reformatting_is_not(project):
    write_study(project, STUDY_HEADER + 'config_from = "recipe.yaml"\nsource = ["*.py"]' + TRAIN_STAGE)
    project.run_runner("launch", ".")
    project.edit_file("recipe.yaml", "seed: 42", "# a comment\nseed:   42")
    project.run_runner("launch", ".")
    project.edit_file("recipe.yaml", "height: 1, pose: 2", "pose: 2, height: 1")
    assert "config.observations (reordered)" in project.run_runner("launch", ".", exit_code=3).stderr
    assert project.run_runner("freeze", ".", "--dry-run").stdout.count("to run: train") == 2


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ('config_from = "missing.yaml"', "there is no file at"),
        ('config_from = "empty.toml"', "it is empty"),
        ('config_from = "copy_config.py"', "not a mapping"),
        ('config_from = "recipe.yaml"\n[config.algo]\nepoch = 9', "did you mean 'epochs'"),
        ('config_from = "recipe.yaml"\n[config]\n"algo.epoch" = 9', "did you mean 'epochs'"),
        ('config_from = "{task}.yaml"', "{task} has no value here"),
        # The message is assembled, so that it matches the command's stderr and not a quotation of the command.
        ('config_from = { run = "python -c \'exit(\\"no \\" + \\"GPU\\")\'" }', "no GPU"),
        ('config_from = { run = "echo Loading plugins" }', "its stdout must contain only the config"),
        ('config_from = { run = "no-such-program" }', "cannot start no-such-program"),
        ("[config]\na = 1\n[conditions.x]\na = 2\n[tasks.t.config]\na = 3", "the task t sets it too"),
        ("[config]\ngain = 1\n[tasks.t.config]\ngian = 3\n[tasks.u]", "did you mean 'gain'"),
        ('tasks = ["t", "u"]\nexclude = [{ seed = 1, reason = "outlier" }]', "a seed cannot be excluded"),
        (
            'tasks = ["t"]\nexclude = [{ condition = "default", task = "t", reason = "x" }]',
            "excludes every cell of the task 't'",
        ),
        ("[config]\nlr = 1\n[sweep]\nlr = [1, 1]", "distinct values"),
        ("[config]\nrate = 1\n[sweep]\nrat = [1, 2]", "did you mean 'rate'"),
        ("exploratory = false\n[sweep]\nlr = [1, 2]", "a sweep is always exploratory"),
        ('extends = "study.toml"', "extends itself"),
        ('extends = "../study.toml"', "in this file's directory"),
    ],
)
def test_launch_reports_config_error_with_location(project, settings, expected_message):
    write_study(project, STUDY_HEADER + settings + TRAIN_STAGE, {"empty.toml": ""})
    stderr = project.run_runner("launch", ".", exit_code=2).stderr
    assert expected_message in stderr
    assert "study.toml:" in stderr


def test_yaml_tag_is_stored_as_data_and_not_executed(project):
    recipe = "f: !!python/object/apply:os.system ['touch executed']"
    write_study(project, STUDY_HEADER + 'config_from = "recipe.yaml"' + TRAIN_STAGE, {"recipe.yaml": recipe})
    project.run_runner("launch", ".")
    assert get_stage_configs(project)["default 0"] == {"f": {"!!python/object/apply:os.system": ["touch executed"]}}
    assert not list(project.root.rglob("executed"))


def test_extends_merges_base_study_and_locates_errors_in_it(project):
    base_settings = "[config]\nlr = 1\nsteps = 900\n[conditions.a]\n[conditions.b]\nlr = 2\n[conditions.c]\nlr = 3"
    derived = 'extends = "study.toml"\nname = "short"\nseeds = [5]\n[config]\nsteps = 3\n[conditions]\nc = false\n'
    write_study(project, STUDY_HEADER + base_settings + TRAIN_STAGE, {"short.study.toml": derived})
    project.run_runner("launch", "short.study.toml")
    assert get_stage_configs(project) == {"a 5": {"lr": 1, "steps": 3}, "b 5": {"lr": 2, "steps": 3}}
    project.edit_file("study.toml", "outputs", "outpots")
    stderr = project.run_runner("launch", "short.study.toml", exit_code=2).stderr
    assert "error: study.toml:13: stages.train.outpots" in stderr


CONFIG_COMMAND_SETTINGS = """
tasks = ["door", "box"]
config_from = { run = "python compose.py --cfg seed={seed} env.task={task} lr={config.lr}" }
[config]
lr = 0.2
[stages.train]
run = "python compose.py seed={seed} env.task={task} lr={config.lr}"
"""


def test_rule_11_config_command_output_is_frozen_per_cell_before_launch(project):
    write_study(project, STUDY_HEADER + CONFIG_COMMAND_SETTINGS)
    assert project.run_runner("launch", ".", "--dry-run").stdout.count("would run") == 4
    assert not project.store.exists()
    project.run_runner("launch", ".", "--seed", "0")
    for options in ([], ["--dry-run"]):
        assert "config.lr" not in project.run_runner("launch", ".", *options, "--seed", "0").stderr
        refusal = project.run_runner("launch", ".", *options, env={"IGNORED_OVERRIDE": "env.task"}, exit_code=3)
        assert "env.task" in refusal.stderr
    project.edit_file("study.toml", "seeds = [0, 1]", "seeds = [0, 1, 10]")
    assert "carries over: train (2 cells)" in project.run_runner("freeze", ".", "--reason", "one more seed").stdout
    project.run_runner("launch", ".")
    config = get_stage_configs(project)["default box 10"]
    assert (config["seed"], config["name"], config["env"]["task"], config["lr"]) == (10, "v0_box_s10", "box", 0.2)


def test_rule_12_config_may_not_differ_between_seeds(project):
    write_study(project, STUDY_HEADER + CONFIG_COMMAND_SETTINGS)
    stderr = project.run_runner("launch", ".", env={"TUNED_SEED": "1"}, exit_code=2).stderr
    assert "lr differs between seeds" in stderr
    # A difference that the config command does not print is detected in the config that the run writes.
    project.edit_file("study.toml", "--cfg seed={seed}", "--cfg")
    project.edit_file("study.toml", "lr = 0.2", 'lr = 0.2\nname = "auto"')
    project.run_runner("launch", ".", "--task", "door", env={"TUNED_SEED": "1"}, exit_code=1)
    checks = project.query_rows("select seed, expression, value, bound from checks join runs using (run_id)")
    assert checks == [{"seed": 1, "expression": "stated lr", "value": 0.5, "bound": 0.2}]


@pytest.mark.parametrize(
    ("arguments", "ignored_key", "failure_reason"),
    [
        ("seed={seed} env.rewards.up.weight=-5.0 lr={config.lr}", "", None),
        ("seed={seed}", "seed", "asked for seed 1, and its own config says 0"),
        ("seed={seed} lr={config.lr}", "lr", "asked for lr 0.2, and its own config says 0.1"),
        ("seed={seed} env.task=door", "env.task", "another env.task"),
        ("seed={seed} env.rewards.up.wieght=-5.0", "", "wieght looks like a misspelling of env.rewards.up.weight"),
        ("seed={seed} env.rewards.up.weigt=-5.0", "env.rewards.up.weigt", "weigt looks like a misspelling"),
        ("seed={seed} env.rewards.up.width=3", "", None),
    ],
)
def test_ignored_or_misspelled_override_fails_run(project, arguments, ignored_key, failure_reason):
    stage = f'[stages.train]\nrun = "python compose.py {arguments}"\n'
    write_study(project, 'name = "s"\nseeds = [1]\n[config]\nlr = 0.2\n' + stage)
    assert_launch_outcome(project, failure_reason, env={"IGNORED_OVERRIDE": ignored_key})
    if ignored_key == "lr":
        project.edit_file("study.toml", new='may_differ = ["lr"]')
        project.run_runner("freeze", ".", "--reason", "the trainer scales lr")
        project.run_runner("retry", project.get_run_id(), "--reason", "the trainer scales lr")
        project.run_runner("launch", ".", env={"IGNORED_OVERRIDE": ignored_key})


def test_equivalent_reported_value_is_no_mismatch(project):
    settings = """
        [config]
        lr = 0.1
        sizes = [64, 64]
        flag = true
        act = "elu"
        logs = "out/run"
        envs = "auto"
        model = "mlp"
        n = 5.0
        [stages.train]
        run = "sh -c 'cp dump config.yaml' {config} a.vel_x=1"
    """
    reported_config = """
        lr: 0.10000000149011612
        sizes: !!python/tuple [64, 64]
        flag: true
        act: Activation.ELU
        logs: /data/out/run
        envs: 4096
        model: {depth: 2}
        n: 5
        vel_x: 1
        vel_y: 2
    """
    write_study(project, STUDY_HEADER + settings, {"dump": reported_config})
    project.run_runner("launch", ".")
    assert project.query_column("select status from runs") == ["completed"] * 2


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ('required = ["scale"]\n[config]\nlr = 0.001', "no value for scale"),
        ('required = ["scale"]\n[config]\nlr = 0.001\nscale = 0.1', "no stage receives scale"),
        ('required = ["algo.scale"]\nconfig_from = "c.yaml"', "no value for algo.scale"),
        ('config_from = "c.yaml"', "path is ???"),
    ],
)
def test_rule_13_required_key_never_falls_back_to_default(project, settings, expected_message):
    project.write_files({"c.yaml": "lr: 0.001\nalgo: {scale: null}\npath: ???"})
    project.add_study(STUDY.replace("[config]\nlr = 0.001", settings))
    assert expected_message in project.run_runner("launch", ".", exit_code=2).stderr


AUDIT_SETTINGS = 'config_from = "ours.yaml"\n[audit]\nsource = "recipe.yaml"\nmay_differ = ["algo.action_dim"]'
AUDITED_STUDY = STUDY_HEADER + AUDIT_SETTINGS + TRAIN_STAGE


@pytest.mark.parametrize(
    ("old", "new", "expected_message", "unchanged_table"),
    [
        ("epochs: 5", "epochs: 4", "algo.epochs: 5 → 4", "observations"),
        ("height: 1, pose: 2", "pose: 2, height: 1", "observations (reordered)", "algo"),
        (", contact: 3", "", "observations.contact (removed)", "algo"),
        ("contact: 3", "contact: 3, goal: 4", "observations.goal (added)", "algo"),
    ],
)
def test_rule_14_audited_config_differs_only_in_listed_keys(project, old, new, expected_message, unchanged_table):
    write_study(project, AUDITED_STUDY + '[tables.main]\nstage = "train"', {"ours.yaml": RECIPE.replace("65", "48")})
    project.edit_file("ours.yaml", old, new)
    assert expected_message in project.run_runner("launch", ".", exit_code=3).stderr
    assert expected_message in project.run_runner("freeze", ".", exit_code=3).stderr
    project.edit_file("study.toml", "may_differ", f'match = ["{unchanged_table}"]\nmay_differ')
    project.run_runner("launch", ".")
    assert "the config matches recipe.yaml in" in project.get_table()[0]["disclosures"][0]


def test_rule_14_misspelled_audit_key_is_rejected(project):
    study_text = AUDITED_STUDY.replace("may_differ", 'match = ["observation"]\nmay_differ')
    write_study(project, study_text, {"ours.yaml": RECIPE})
    assert "did you mean 'observations'" in project.run_runner("launch", ".", exit_code=2).stderr


def test_rule_15_execution_setting_may_change_while_locked_and_is_disclosed(project):
    study_text = STUDY.replace("{seed} {config.lr}", "{seed} {config.lr}:{execution.micro_batch}")
    project.add_study(study_text + "[execution]\nmicro_batch = 128\n")
    project.run_runner("launch", ".", "--seed", "0")
    project.edit_file("study.toml", "micro_batch = 128", "micro_batch = 64")
    project.run_runner("launch", ".")
    assert project.read_calls() == ["train 0 0.001:128", "train 1 0.001:64", "train 2 0.001:64"]
    [row] = project.get_table()
    assert row["version"] == 1
    assert row["disclosures"] == [
        "the execution setting micro_batch changed between the runs of train: "
        "128 in train seed 0; 64 in train seed 1, train seed 2"
    ]
    project.edit_file("study.toml", new="lr = 0.5\n")
    assert "execution.lr (added)" in project.run_runner("launch", ".", exit_code=3).stderr
    project.edit_file("study.toml", new="[conditions.a]\nmicro_batch = 1\n[conditions.b]\nmicro_batch = 2")
    assert "an execution setting cannot distinguish conditions" in project.run_runner("launch", ".", exit_code=2).stderr


def test_execution_setting_overrides_config_file(project):
    write_study(project, STUDY_HEADER + 'config_from = "recipe.yaml"\n[execution]\nalgo.epochs = 2' + TRAIN_STAGE)
    project.run_runner("launch", ".")
    assert get_stage_configs(project)["default 1"]["algo"]["epochs"] == 2


LADDER_SETTINGS = """
[config]
reward = { contact = 0, progress = 0 }
mask = "full"
[conditions.R0]
[conditions.R1]
reward = { contact = 1 }
[conditions.R2]
reward = { contact = 1, progress = 1 }
[ladders.reward]
R1 = { parent = "R0", factor = "reward.contact" }
R2 = { parent = "R1", factor = "reward.progress" }
"""


@pytest.mark.parametrize(
    ("old", "new", "exit_code", "expected_message"),
    [
        ("R0]", "R0]", 0, "would run train R2"),
        ("progress = 1 }", 'progress = 1 }\nmask = "arm"', 3, 'mask: "full" → "arm"'),
        ('R2 = { parent = "R1"', 'R2 = { parent = "R0"', 3, "R2 differs from R0 in more than reward.progress"),
        ('"reward.progress" }', '["reward.progress", "mask"] }', 2, "a row has one factor"),
        ('R2 = { parent = "R1"', 'R2 = { derived = "reward.contact", parent = "R0"', 0, "would run train R2"),
        ('R2 = { parent = "R1"', 'R2 = { parent = "R2"', 3, "does not differ"),
    ],
)
def test_rule_16_ladder_row_differs_from_parent_in_one_factor(project, old, new, exit_code, expected_message):
    write_study(project, STUDY_HEADER + LADDER_SETTINGS + TRAIN_STAGE)
    project.edit_file("study.toml", old, new)
    result = project.run_runner("launch", ".", "--dry-run", exit_code=exit_code)
    assert expected_message in (result.stderr if exit_code else result.stdout)


def generate_config(rng, depth):
    """Return a random config with three keys in each table, and at most `depth` levels of nested tables."""
    config = {}
    for key in rng.sample("abcde", 3):
        is_table = depth > 0 and rng.random() < 0.5
        config[key] = generate_config(rng, depth - 1) if is_table else rng.random()
    return config


@pytest.mark.parametrize("seed", range(20))
def test_diff_merge_and_intersection_agree_on_changed_paths(seed):
    rng = random.Random(seed)
    before = generate_config(rng, depth=3)
    changed_paths = rng.sample(sorted(flatten_config(before)), 2)
    after = before
    for path in changed_paths:
        after = replace_config_value(after, path, "new")
    assert {difference.path for difference in diff_configs(before, after)} == set(changed_paths)
    assert merge_configs(before, dict.fromkeys(changed_paths, "new"), follow_dots=True) == after
    unchanged = {path: get_config_value(before, path) for path in flatten_config(before) if path not in changed_paths}
    assert flatten_config(intersect_configs([before, after])) == unchanged


def test_no_key_of_real_config_is_reported_as_misspelled():
    config_paths = sorted((REPO.parent / "shared/corpus").glob("**/params/*.yaml"))
    if not config_paths:
        pytest.skip("the corpus of real run directories is missing")
    tables = []
    for path in config_paths:
        tables += [value for _, value in walk_config(read_document(path)) if isinstance(value, dict)]
    assert len(tables) > 100
    for table in tables:
        for key in table:
            siblings = {name: value for name, value in table.items() if name != key}
            assert find_misspelled_key(key, 12345, siblings, [key]) is None


@pytest.mark.parametrize(
    ("requested", "reported", "is_equivalent"),
    [
        ("256,128", [256, 128], True),
        ("256 128", [256, 128], True),
        ([256, 128], "[256, 128]", True),
        ([256, 128], [256, 64], False),
        ([256], [256, 128], False),
        ("1e-3", 0.001, True),
        (20_000_001, 20_000_000, False),
        ("True", 1, True),
        (False, True, False),
        ("a", "a_2027-01-04", True),
        ("hopper", "Hopper-v4", True),
        ("elu", "relu", False),
        ("1", "1.5", False),
        ("openvla/7b", "openvla/1b", False),
        ("../data/walk", "/lab/data/walk", True),
        (0.5, None, False),
    ],
)
def test_is_equivalent_value_ignores_representation(requested, reported, is_equivalent):
    assert is_equivalent_value(requested, reported) == is_equivalent


@pytest.mark.parametrize(
    ("arguments", "reported_config", "failure_reason"),
    [
        ("--actor-lr {config.lr}", "lr: 3\nactor_lr: 0.2", None),
        ("a.lr_actor=1", "a: {lr_actor: 1, lr_factor: 2}", None),
        ("--num_envs 64", "scene: {num_envs: 4096}", "asked for num_envs 64, and its own config says 4096"),
        ("rewards.lift=null", "rewards: {lift: {weight: 1}}", "asked to remove rewards.lift"),
        ("rewards.lift=null", "rewards: {lift: null}", None),
    ],
)
def test_command_argument_is_compared_with_reported_config(project, arguments, reported_config, failure_reason):
    command = f"sh -c 'cp ${{0}} config.yaml' dump {arguments}"
    study_text = f'name = "s"\nseeds = [0]\nconfig.lr = 0.2\n[stages.train]\nrun = "{command}"'
    write_study(project, study_text, {"dump": reported_config})
    assert_launch_outcome(project, failure_reason)


def test_config_mismatch_terminates_running_command(project):
    script = "import time, ledger; ledger.start(config={'lr': 3}).log({'loss': 1}); time.sleep(500)"
    stage = '[stages.train]\nrun = "python t.py --lr {config.lr}"\ntimeout = 60'
    write_study(project, 'name = "s"\nseeds = [0]\nconfig.lr = 2\n' + stage, {"t.py": script})
    assert 'may_differ = ["lr"]' in project.run_runner("launch", ".", exit_code=1).stderr
    checks = project.query_rows("select status, value, bound from runs join checks using (run_id)")
    assert checks == [{"status": "failed", "value": 3, "bound": 2}]
    [reason] = project.query_column("select reason from runs")
    assert "asked for lr 2" in reason
    assert "timeout" not in reason


@pytest.mark.parametrize(
    "settings",
    [
        "[config]\nlr = 1\ncontact = 0\n[conditions.base]\n[conditions.ours]\nlr = 2\ncontact = 5",
        "[config]\nlr = 1\n[tasks.door.config]\ncontact = 5",
        'config_from = "c.yaml"\n[config]\nlr = 1\ncontact = 5',
    ],
)
def test_launch_rejects_override_that_no_stage_receives(project, settings):
    steps = '\n[gates.smoke]\nrun = "true {config}"\n[stages.train]\nrun = "true {config.lr}"'
    write_study(project, STUDY_HEADER + settings + steps, {"c.yaml": "contact: 0"})
    assert "contact: no stage receives this key" in project.run_runner("launch", ".", exit_code=2).stderr


def test_key_passed_only_to_evaluation_does_not_count_for_training(project):
    steps = """
        [stages.train]
        run = "python compose.py seed={seed} name={condition}"
        outputs = { policy = "config.yaml" }
        [stages.eval]
        needs = ["train"]
        run = "true {config} {train.policy}"
    """
    study_text = 'name = "s"\nseeds = [0]\n[config]\nlr = 0.1\n[conditions.base]\n[conditions.ours]\nlr = 0.3' + steps
    write_study(project, 'required = ["lr"]\n' + study_text)
    assert "no stage receives lr" in project.run_runner("launch", ".", exit_code=2).stderr
    write_study(project, study_text)
    assert "train ours seed 0 failed" in project.run_runner("launch", ".", exit_code=1).stderr


def test_list_placeholder_expands_to_separate_arguments(project):
    conditions = '[conditions.off]\nflags = []\n[conditions.on]\nflags = ["--eval", "a b", 2]\n'
    stage = '[stages.train]\nrun = "python t.py {config.flags...} x"'
    script = "import os, sys; print(sys.argv[1:], file=open(os.environ['CALLS'], 'a'))"
    write_study(project, 'name = "s"\nseeds = [0]\n' + conditions + stage, {"t.py": script})
    project.run_runner("launch", ".")
    assert project.read_calls() == ["['x']", "['--eval', 'a b', '2', 'x']"]
    project.edit_file("study.toml", "{config.flags...}", "-f={config.flags...}")
    assert "whole arguments" in project.run_runner("launch", ".", exit_code=2).stderr
