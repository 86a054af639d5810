"""For any text, each parser returns a result or raises its documented error, within the resource limits."""

import json
import math
import operator
import os
import string
import time
from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import pytest
from fault_settings import create_rng
from fuzzing import EDGE_CASE_TEXTS, insert_repetition, iter_trials, limit_resources, mutate_content, write_file

from ledger.audit.anchor import read_anchor
from ledger.errors import BadInput, LedgerError
from ledger.formats.documents import parse_json, parse_yaml
from ledger.formats.json_report import read_json_report
from ledger.formats.score_file import read_score_file
from ledger.redact import Redactor, is_credential_file
from ledger.runners.process.output import OutputRecorder
from ledger.runners.studyfile.value_matching import is_equivalent_value
from ledger.sharing.sizes import parse_size
from ledger.source.scope import compile_path_pattern
from ledger.store.layout import Store
from ledger.store.summary import MetricSummary
from ledger.study.checks import evaluate_check, parse_check, parse_term
from ledger.study.placeholders import escape_placeholders, fill_placeholders
from ledger.ui.masking import IdentityMask

TOKEN = "ghp_" + "a1B2" * 9
TEXT_WITH_SECRETS = (
    f'url = "https://ada:hunter22@example.org/x"\nexport HF_TOKEN=abc123def456ghi\n--api-key k3y9 login("{TOKEN}")\n'
    "- name: WANDB_KEY\n  value: 0123abcd\nAuthorization: Bearer eyJhbGciOiJI.eyJzdWIiOiIx.c2lnbmF0dXJl sk-a-b\n"
    "-----BEGIN RSA PRIVATE KEY-----\nMIIEowIBAAKCAQEAx4fm7dngEm\n-----END RSA PRIVATE KEY-----\n"
)
YAML = """\
seed: &s 1
rates: !!python/tuple [*s, 1.5e-3, 0x1f, 1:30, .inf, ~, yes, 2020-01-01]
base: &b {a: 'b', ? [1, {c: d}]: !!float 2, f: !!python/name:a.b ''}
agent:
  <<: [*b]
  text: |
    ${x}
  steps: !!int "1_000"
"""
JSON = (
    '{"a": {"b": [1, 2.5e-3, null, true], "c": "d\\u00e9"}, "rows": [{"e": NaN}, {"e": -1}], "a": 18446744073709551617}'
)
SCORES_CSV = (
    '\ufeffResults\nMethod,task,seed,score,note\nppo,door,0,1.5,"a, b"\r\n\nours,door,1,-2e3,\nours,lid,1,n/a,x\n'
)


def evaluate_check_text(text):
    metrics = {"error": MetricSummary(0, 0, 0.1, 2, 0.2, 0.1, 0.1), "a b": MetricSummary(0, 0, 1, 1, 1, 1, 1)}
    evaluate_check(parse_check(text), metrics)


def mask_identity(text):
    store = Store(Path("/home/ada/lab/.ledger"), Path("/home/ada/lab"))
    mask = IdentityMask(store, [{"user": "ada", "home": "/home/ada"}])
    mask(text)


def read_store_id(text):
    write_file("store.json", text)
    return Store(Path.cwd(), Path.cwd()).id


def compare_reported_value(text):
    is_equivalent_value(text, "[256, 1e-3]")
    is_equivalent_value("256,0.001", text)


class Parser(NamedTuple):
    parse: Callable[[str], object]
    valid_inputs: list[str]
    errors: type[Exception] | tuple[()] = ()
    """What its callers report as bad input."""


# Each name also seeds its parser's inputs.
PARSERS = {
    "check": Parser(
        evaluate_check_text,
        ["mean(error) <= 1_0.15e-1", "`a b` != 'x y'", " finite( error ) ", "1 == a/b.c"],
        ValueError,
    ),
    "column": Parser(parse_term, ["last( `a b` )", "episodes/success_rate"], ValueError),
    "placeholder": Parser(
        lambda text: fill_placeholders(escape_placeholders(text) + text, str), ["a{seed}${x}{{config.a-1}} {b/c...}"]
    ),
    "pattern": Parser(
        lambda text: compile_path_pattern(text, "a[1]").fullmatch("a[1]/logs/run/ab/model_3.pt"), ["**/a*/[a-c]?.pt"]
    ),
    "size": Parser(parse_size, ["1.5 GiB", "500k"], BadInput),
    "yaml": Parser(lambda text: json.dumps(parse_yaml(text.encode())), [YAML], ValueError),
    "json": Parser(lambda text: parse_json(text.encode()), [JSON], ValueError),
    "report": Parser(lambda text: read_json_report(write_file("file", text)), [JSON], ValueError),
    "scores": Parser(
        lambda text: read_score_file(write_file("file", text), {}),
        [SCORES_CSV, "env;algo;x\na.0;b;1,5\nc;b;\u22122,25"],
        BadInput,
    ),
    "anchor": Parser(
        lambda text: read_anchor(write_file("file", text)), ['{"store": "a", "heads": {"plans/1": "0 ab"}}'], BadInput
    ),
    "store": Parser(read_store_id, ['{"format":1,"id":"0123456789abcdef"}'], LedgerError),
    "stated": Parser(compare_reported_value, ["[256, 1.5e-03]", "./a/b/"]),
    "secrets in text": Parser(lambda text: Redactor().redact_text(text), [TEXT_WITH_SECRETS]),
    "secrets in a file": Parser(lambda text: Redactor().redact_file("a.sh", text.encode()), [TEXT_WITH_SECRETS]),
    "secrets in a command": Parser(
        lambda text: Redactor().redact_command(text.split(" ")), [TEXT_WITH_SECRETS, "wandb login -v a"]
    ),
    "secrets in a config": Parser(
        lambda text: Redactor().redact_data({text: text}), ["MY_SECRET_x api_key", "[redacted] token"]
    ),
    "secrets in .env": Parser(
        lambda text: Redactor().register_dotenv(write_file(".env", text).parent), [TEXT_WITH_SECRETS]
    ),
    "credential file": Parser(lambda text: is_credential_file(text[:4096]), ["a/.env.local", "b/my_api_key.txt"]),
    "names and paths": Parser(mask_identity, ['ada ran "/home/ada/lab/a.py" on C:\\Users\\ada\\ file:///mnt/x/y.pt']),
}


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("parser_name", PARSERS)
def test_mutated_text_gives_result_or_documented_error(parser_name):
    parser = PARSERS[parser_name]
    rng = create_rng(parser_name)
    for text in parser.valid_inputs:
        parser.parse(text)
    for mutate, trial_count in ((mutate_content, 300), (insert_repetition, 4)):
        for _ in iter_trials(trial_count):
            text = mutate(rng, rng.choice(parser.valid_inputs))
            with limit_resources(text), suppress(parser.errors):
                parser.parse(text)


def build_random_text(rng, excluded_characters=""):
    fragments = rng.choices(EDGE_CASE_TEXTS, k=rng.randrange(6))
    return "".join(fragment for fragment in fragments if set(fragment).isdisjoint(excluded_characters))


def test_check_result_matches_python_comparison():
    rng = create_rng("check")
    comparisons = {"<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne, ">": operator.gt}
    for _ in iter_trials(300):
        metric_name = "m" + build_random_text(rng, excluded_characters="`") + "m"
        bound = rng.choice([rng.uniform(-9, 9), 1e-300, -(2**40), 0])
        value = rng.choice([bound, math.nextafter(bound, 99), -1e30])
        symbol = rng.choice(list(comparisons))
        separator = rng.choice(["", " ", "\n"])
        text = separator.join(["max(", f"`{metric_name}`", ")", symbol, repr(bound)])
        summary = MetricSummary(step=0, time=0, last=0, point_count=2, total=0, min=0, max=value)
        with limit_resources(text):
            result = evaluate_check(parse_check(text), {metric_name: summary})
            assert (result.passed, result.value, result.bound) == (comparisons[symbol](value, bound), value, bound)


def test_escaped_text_round_trips_and_values_are_not_expanded():
    rng = create_rng("placeholder")
    for _ in iter_trials(500):
        text = "".join(rng.choices(["{", "}", "$", "seed", "{seed}", ".", " "], k=rng.randrange(8)))
        with limit_resources(text):
            assert fill_placeholders(escape_placeholders(text), lambda _: "?") == text
            assert fill_placeholders("<{seed}>", {"seed": text}.get) == f"<{text}>"


def test_pattern_without_slash_matches_like_fnmatch():
    rng = create_rng("pattern")
    for _ in iter_trials(300):
        pattern = "".join(rng.choices(["a", "b", "+", "*a", "?", "[ab]", "[a-c]", "[c-a]"], k=rng.randrange(1, 5)))
        with limit_resources(pattern):
            for _ in range(10):
                name = "".join(rng.choices("ab+", k=rng.randrange(1, 6)))
                assert bool(compile_path_pattern(pattern, "").fullmatch(name)) == fnmatchcase(name, pattern), name


def format_score_file(rng, scores):
    """Return `scores` as CSV with a random delimiter, line ending, decimal separator, quoting and preamble."""
    delimiter = rng.choice(",;\t|")
    line_ending = rng.choice(["\n", "\r\n", "\r", "\n\n"])
    decimal_separator = rng.choice("." if delimiter == "," else ".,")
    quote = rng.choice(["", '"'])
    preamble = rng.choice(["", "\ufeff", f"Results{line_ending}"])
    rows = [["Method", "TASK", "score"]]
    for index, score in enumerate(scores):
        rows.append([f"m{index}", "é", str(score).replace(".", decimal_separator)])
    lines = [delimiter.join(quote + cell + quote for cell in row) for row in rows]
    return preamble + line_ending.join(lines)


def test_scores_do_not_depend_on_csv_dialect():
    rng = create_rng("scores")
    for _ in iter_trials(60):
        scores = [rng.choice([round(rng.uniform(-50, 50), 2), 1e-7, 12345, None]) for _ in range(5)] + [0.25]
        text = format_score_file(rng, scores)
        with limit_resources(text):
            assert read_score_file(write_file("file", text), {}).metrics == {"score": scores}


def test_redaction_removes_token_and_preserves_surrounding_text():
    rng = create_rng("redaction")
    for _ in iter_trials(200):
        prefix = build_random_text(rng)
        suffix = build_random_text(rng)
        registered_secret = "".join(rng.choices(string.ascii_letters, k=20))
        mutated_secrets = mutate_content(rng, TEXT_WITH_SECRETS.replace(TOKEN, ""))
        redactor = Redactor()
        redactor.register_secrets([registered_secret])
        with limit_resources((prefix, suffix)):
            assert redactor.redact_text(prefix + suffix) == prefix + suffix
            redacted_text = redactor.redact_text(f"{prefix} {TOKEN} {suffix}{registered_secret}")
            assert redacted_text == f"{prefix} [redacted] {suffix}[redacted]"
            assert TOKEN not in redactor.redact_text(f"{mutated_secrets} {TOKEN} ")


def test_log_redaction_does_not_depend_on_chunk_boundaries():
    rng = create_rng("log")
    for _ in iter_trials(20):
        text = build_random_text(rng) + "\n" + TEXT_WITH_SECRETS.replace("- name: WANDB_KEY", "")
        content = text.encode()
        log_path = write_file("log", "")
        read_descriptor, write_descriptor = os.pipe()
        recorder = OutputRecorder(read_descriptor, log_path, Redactor(), prefix="")
        recorder.start()
        split_offsets = sorted(rng.sample(range(len(content)), 4))
        for start, end in pairwise([0, *split_offsets, len(content)]):
            os.write(write_descriptor, content[start:end])
            time.sleep(0.001)
        os.close(write_descriptor)
        recorder.finish()
        log_text = log_path.read_bytes().decode()
        assert log_text == Redactor().redact_text(text)
        assert TOKEN not in log_text


@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}")], ids=["array", "object"])
@pytest.mark.parametrize("parser_name", ["yaml", "json", "report", "anchor", "store"])
def test_deep_nesting_is_rejected(parser_name, opening, closing):
    parser = PARSERS[parser_name]
    for depth in (34, 100_000):
        text = '{"a":' + opening * depth + "1" + closing * depth + "}"
        with limit_resources(text), pytest.raises(parser.errors):
            parser.parse(text)


def test_file_over_size_limit_is_rejected_before_reading():
    path = write_file("file", "")
    os.truncate(path, 1 << 40)
    for read_file in (read_json_report, read_anchor, lambda path: read_score_file(path, {})):
        with limit_resources(read_file), pytest.raises(ValueError, match="MiB"):
            read_file(path)
