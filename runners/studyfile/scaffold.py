"""Generates a study file for an existing training command, for `runner init`."""

from __future__ import annotations

import os
import re
import shlex
from itertools import zip_longest
from pathlib import Path, PurePath
from typing import NamedTuple

import tomlkit
from tomlkit.items import Table

from ledger.errors import BadInput, Diagnostic, logger
from ledger.formats import is_checkpoint
from ledger.formats.checkpoint_files import get_checkpoint_iteration
from ledger.query.results import read_run_last_values
from ledger.source.scope import is_study_file
from ledger.source.snapshot import take_snapshot
from ledger.store.events import EXTERNAL_PATH_BLOB, Artifact
from ledger.store.kinds import ArtifactRole, RunStatus
from ledger.store.layout import EXPLORATORY_PARTITION, Store
from ledger.store.reader import StreamReader
from ledger.store.record import StreamRecord
from ledger.study.placeholders import escape_placeholders, find_placeholders

_OPTION_NAME = re.compile(r"(?:--|\+{0,2})([A-Za-z][\w.-]*)")  # `--name`, or a Hydra override.
_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:e[-+]?\d{1,2})?", re.ASCII)
_ITERATION_KEY = re.compile(r"(?:iterations|iters|epochs)$")
_ITERATION_OR_STEP_KEY = re.compile(rf"steps$|{_ITERATION_KEY.pattern}")
_OUTPUT_PATH_KEY = re.compile(r"out|save|log|result|run_dir|work|cache|te?mp|(?:checkpoint|ckpt|model)s?_(?:dir|root)")
_PREFERRED_METRIC_KEYWORDS = ("success", "mean_reward", "return", "reward", "accuracy", "error", "loss")
_MAX_TABLE_COLUMNS = 3
_SMOKE_ITERATIONS = 2


class ScaffoldResult(NamedTuple):
    """A generated study file."""

    path: Path
    notes: list[str]
    """What could not be inferred, and must be completed in the file."""


class _Argument(NamedTuple):
    """One command argument, which equals `prefix + value`."""

    prefix: str
    """`NAME=` if the argument has that form, or else empty."""
    value: str
    key: str
    """The name of the option that the value belongs to, with `_` for `-`, or empty for a positional argument."""


def scaffold_study(store: Store, command: list[str], output: Path, name: str | None) -> ScaffoldResult:
    """Write a study file for `command` to `output`, and return its path and notes. Nothing is run.

    `name` defaults to the name of the file or its directory. If `runner exec` has recorded `command`, that run supplies
    the inputs, the checkpoint and the metrics.
    Raise `BadInput` if `output` exists or is not a study file in the working directory, or if `command` has a secret.
    """
    _validate_output_path(output)
    if store.redactor.redact_command(command) != command:
        cause = "it would be written to the study file"
        raise BadInput(Diagnostic("the command contains a token", cause, "pass it in an environment variable instead"))
    study_name = name or output.name.removesuffix("study.toml").rstrip(".") or Path.cwd().name
    builder = _StudyBuilder(store, command)
    output.write_text(builder.render_toml(study_name), "utf-8")
    for note in builder.notes:
        logger.info(f"note: {note}")
    logger.info(f"wrote {output}. Read it, then: runner launch {shlex.quote(str(output))}")
    return ScaffoldResult(output, builder.notes)


def _validate_output_path(path: Path) -> None:
    if path.exists():
        hint = "runner init --output NAME.study.toml -- …"
        raise BadInput(Diagnostic(f"{path} exists", "it would be overwritten", hint))
    if not is_study_file(path.name) or path.suffix != ".toml" or path.resolve().parent != Path.cwd().resolve():
        cause = "a study's commands start in its directory, and its name must exclude it from the source hash"
        hint = "name it study.toml or NAME.study.toml, in the current directory"
        raise BadInput(Diagnostic(f"cannot write {path}", cause, hint))


class _StudyBuilder:
    """Infers a study from a command, and from the command's latest completed run if there is one."""

    def __init__(self, store: Store, command: list[str]) -> None:
        self.notes: list[str] = []
        self._store = store
        self._source_entries = take_snapshot(store, store.project_root, store_contents=False).entries
        self._config: dict[str, str] = {}
        """Each number as it is spelled in the command."""
        self._inputs: dict[str, str] = {}

        arguments = _parse_arguments(command)
        self._templates = [self._create_template(*pair) for pair in zip_longest(arguments, arguments[1:])]
        if not self._has_seed:
            self._add_seed_option(command)
        self._recorded_run = _find_latest_run(store, command)
        if self._recorded_run is None:
            self.notes.append(
                "name its checkpoint and metrics in the file, or init again after: runner exec -- COMMAND"
            )
        for path in self._list_artifact_paths(ArtifactRole.INPUT):
            self._declare_input(path, "")

    def render_toml(self, study_name: str) -> str:
        """Return the text of the study file."""
        document = tomlkit.document()
        document["name"] = study_name
        document["seeds"] = [0, 1, 2] if self._has_seed else [0]
        document.add(tomlkit.comment("Editing any other file of the repository makes evidence stale."))
        document["source"] = ["!**/plot*", "!**/*.ipynb"]
        if self._inputs:
            document["inputs"] = self._inputs
        if self._config:
            document["config"] = {key: tomlkit.value(number) for key, number in self._config.items()}
        smoke_command = self._build_smoke_command()
        if smoke_command:
            document["gates"] = {"smoke": {"run": _join_command(smoke_command)}}
        document["stages"] = {"train": self._build_train_stage(needs=["smoke"] if smoke_command else [])}
        document["tables"] = {"main": self._build_main_table()}
        return tomlkit.dumps(document)

    @property
    def _has_seed(self) -> bool:
        return any("seed" in find_placeholders(template) for template in self._templates)

    def _create_template(self, argument: _Argument, next_argument: _Argument | None) -> str:
        """Return `argument` with a placeholder for a seed, a number or an input, which is then declared."""
        prefix, value, key = argument
        # In `--sizes 64 32`, the first number is only a part of the option's value.
        is_list_item = next_argument and not next_argument.prefix and _NUMBER.fullmatch(next_argument.value)
        if key and _NUMBER.fullmatch(value) and not is_list_item:
            if key.rpartition(".")[2] in ("seed", "random_seed"):
                return prefix + "{seed}"
            # As a number, `3.10` would reach the command as `3.1`.
            keeps_spelling = not re.search(r"\.\d+0$|^-0$", value)
            if keeps_spelling and self._config.get(key, value) == value:
                self._config[key] = value
                return f"{prefix}{{config.{key}}}"
        input_name = None if _OUTPUT_PATH_KEY.search(key) else self._declare_input(value, key)
        return prefix + (f"{{inputs.{input_name}}}" if input_name else escape_placeholders(value))

    def _declare_input(self, value: str, key: str) -> str | None:
        """If `value` is a path that a run's copy of the source would not contain, declare it and return its name."""
        path = Path(os.path.abspath(value))
        if not value or not (os.path.isfile(path) or os.path.isdir(path)) or Path.cwd().is_relative_to(path):
            return None
        is_program = not key and path.is_file() and os.access(path, os.X_OK)
        root = self._store.project_root
        if is_program or any((root / entry.path).is_relative_to(path) for entry in self._source_entries):
            return None
        name = next((name for name, declared in self._inputs.items() if os.path.abspath(declared) == str(path)), None)
        if name is None:
            name = key.rpartition(".")[2] or "base"
            while name in self._inputs:
                name += "_"
        self._inputs[name] = value
        return name

    def _add_seed_option(self, command: list[str]) -> None:
        """Append `--seed {seed}` if a script in `command` defines that option."""
        scripts = [Path(argument) for argument in command if argument.endswith(".py") and os.path.isfile(argument)]
        if any(re.search(rb"""["']--seed["']""", script.read_bytes()) for script in scripts):
            self._templates += ["--seed", "{seed}"]
        else:
            self.notes.append("the command has no seed option, so the study has one seed: pass {seed}, and list more")

    def _build_smoke_command(self) -> list[str] | None:
        """Return the command with seed 0 and few iterations, or None if it has no option for the iterations."""
        iteration_key = next(filter(_ITERATION_KEY.search, self._config), None)
        if iteration_key is None:
            return None
        placeholder = f"{{config.{iteration_key}}}"
        templates = [template.replace(placeholder, str(_SMOKE_ITERATIONS)) for template in self._templates]
        return [re.sub(r"\{seed\}$", "0", template) for template in templates]

    def _build_train_stage(self, needs: list[str]) -> Table:
        stage = tomlkit.table()
        if needs:
            stage["needs"] = needs
        stage["run"] = _join_command(self._templates)
        if self._recorded_run and "reports" in self._recorded_run.start.blobs:
            report_patterns = self._store.blobs.get_json(self._recorded_run.start.blobs["reports"])
            stage["report"] = [escape_placeholders(pattern) for pattern in report_patterns]
        if checkpoint_pattern := self._infer_checkpoint_pattern():
            outputs = tomlkit.inline_table()
            outputs["policy"] = checkpoint_pattern
            stage["outputs"] = outputs
        else:
            stage.add(tomlkit.comment('outputs = { policy = "model.pt" }'))
        return stage

    def _build_main_table(self) -> Table:
        columns = self._select_table_columns()
        table = tomlkit.table()
        table["stage"] = "train"
        table["metrics"] = columns
        example_check = f"{columns[0] if columns else 'last(reward)'} >= 0.8"
        table.add(tomlkit.comment(tomlkit.dumps({"success": [example_check]}).rstrip()))
        return table

    def _list_artifact_paths(self, role: ArtifactRole) -> list[str]:
        """Return the recorded run's files of `role` in the project, relative to the working directory."""
        artifacts = self._recorded_run.get_payloads(Artifact) if self._recorded_run else []
        return [
            os.path.relpath(self._store.project_root / artifact.path)
            for artifact in artifacts
            if artifact.role == role and EXTERNAL_PATH_BLOB not in artifact.blobs
        ]

    def _infer_checkpoint_pattern(self) -> str | None:
        """Return a pattern for the last checkpoint of the recorded run, or None if it wrote none."""
        output_paths = self._list_artifact_paths(ArtifactRole.OUTPUT)
        checkpoints = [path for path in output_paths if is_checkpoint(path) and not path.startswith("../")]
        if not checkpoints:
            return None
        last_checkpoint = max(checkpoints, key=lambda path: get_checkpoint_iteration(path, Path(path)) or 0)
        name = escape_placeholders(PurePath(last_checkpoint).name)
        name = re.sub(r"(?<=seed)([_=-]?)\d+", r"\1{seed}", name)
        for key, number in self._config.items():
            if _ITERATION_OR_STEP_KEY.search(key) and number.isdigit():
                # Trainers number the last checkpoint N or N - 1.
                for iteration, placeholder in ((int(number), f"config.{key}"), (int(number) - 1, f"config.{key}-1")):
                    name = re.sub(rf"(?<=[_=-]){iteration}(?=\.\w+$)", f"{{{placeholder}}}", name)
        # The directory is omitted, since its name probably contains a time or a seed.
        return f"**/{name}"

    def _select_table_columns(self) -> list[str]:
        """Return `last(METRIC)` for the numeric metrics of the recorded run that are most likely its results."""
        rows = read_run_last_values(self._store, self._recorded_run) if self._recorded_run else []
        names = [row["name"] for row in rows if row["value"] is not None and not re.search(r"`|/time$", row["name"])]
        preferred_names: list[str] = []
        for keyword in _PREFERRED_METRIC_KEYWORDS:
            preferred_names += (name for name in names if keyword in name.lower())
        selected_names = (list(dict.fromkeys(preferred_names)) or names)[:_MAX_TABLE_COLUMNS]
        return [f"last({name})" if re.fullmatch(r"\w[\w/.]*", name) else f"last(`{name}`)" for name in selected_names]


def _parse_arguments(command: list[str]) -> list[_Argument]:
    arguments = []
    previous_key = ""
    for text in command:
        name, equals_sign, value = text.partition("=")
        name_match = _OPTION_NAME.fullmatch(name)
        key = name_match[1].replace("-", "_") if name_match else ""
        if name_match and equals_sign:
            arguments.append(_Argument(name + equals_sign, value, key))
        else:
            arguments.append(_Argument("", text, previous_key))
        previous_key = key if text.startswith("--") and not equals_sign else ""
    return arguments


def _find_latest_run(store: Store, command: list[str]) -> StreamRecord | None:
    """Return the latest completed exploratory run of `command`, or None."""
    command_blob = store.blobs.put_json(command)
    runs = [
        stream
        for stream in StreamReader(store).read([EXPLORATORY_PARTITION])
        if stream.is_run and stream.end.status == RunStatus.COMPLETED
        if stream.start.blobs.get("command") == command_blob
    ]
    return max(runs, key=lambda run: run.start_time, default=None)


def _join_command(templates: list[str]) -> str:
    """Return `templates` as a command line. Unlike `shlex.join`, this does not quote a placeholder's braces."""
    return " ".join(text if re.fullmatch(r"[\w@%+=:,./{}-]+", text) else shlex.quote(text) for text in templates)
