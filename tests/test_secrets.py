"""Tokens and passwords reach the user's command, but never the store or the terminal."""

import json

import duckdb
import pytest

from ledger.redact import REDACTION_MARKER, Redactor

# These are concatenated so that a secret scanner does not report this file.
GITHUB_TOKEN = "ghp" + "_" + "a1B2" * 9
HUGGING_FACE_TOKEN = "hf" + "_" + "Zx9" * 12
PRIVATE_KEY_BODY = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7"

# The key's body is reversed in the source, so that only the output contains it.
PRINT_SECRETS_SCRIPT = f"""
    import json, os, sys, time
    config = json.load(open(sys.argv[1]))
    dotenv_value = open(os.environ["ROOT"] + "/.env").read().split("=")[1].strip()
    values = [os.environ["WANDB_API_KEY"], config["wandb"]["api_key"], sys.argv[3], os.environ["MY_TOKEN"]]
    values += [dotenv_value, open("settings.yaml").read()]
    print(*values)

    os.write(1, values[0][:8].encode())
    time.sleep(0.05)
    os.write(1, values[0][8:].encode() + b"\\n")

    print("-----BEGIN PRIVATE " + "KEY-----")
    time.sleep(0.05)
    print({PRIVATE_KEY_BODY[::-1]!r}[::-1])
    print("-----END PRIVATE KEY-----")

    json.dump({{"total_length": sum(map(len, values)), "echo": values[1]}}, open("metrics.json", "w"))
    json.dump(config, open("dump.json", "w"))
"""


def read_database_rows(path):
    """Return the rows of all tables of a DuckDB file. The file may compress strings, so its bytes can hide one."""
    rows = []
    with duckdb.connect(path, read_only=True) as connection:
        for schema, table in connection.sql("select schema_name, table_name from duckdb_tables()").fetchall():
            rows += connection.sql(f'select columns(*)::varchar from "{schema}"."{table}"').fetchall()
    return rows


def find_leaked_secrets(project, *secrets):
    """Return those of `secrets` that are in the store or in ledger.duckdb."""
    project.run_ledger("refresh")
    database_path = project.root / "ledger.duckdb"
    database_rows = read_database_rows(database_path)
    content = project.read_stored_bytes() + database_path.read_bytes() + repr(database_rows).encode()
    # The search reaches the data that the secrets were removed from.
    assert database_rows
    assert REDACTION_MARKER.encode() in content
    return [secret for secret in secrets if secret.encode() in content]


def test_launch_passes_tokens_to_command_and_stores_none(project, tmp_path):
    secrets = {
        "environment": "env-value-123456",
        "config": "config-value-9876",
        "flag": "flag-value-5555",
        "step_environment": "step-value-7777",
        "dotenv": "dotenv-value-42",
    }
    url_password = "url-pass-11"
    settings = f"hub: {HUGGING_FACE_TOKEN}\n"
    project.write_files(
        {
            ".env": f"SERVICE_TOKEN={secrets['dotenv']}\n",
            "keys/id_rsa": "private",
            "settings.yaml": settings,
            "work.py": PRINT_SECRETS_SCRIPT,
            "study.toml": f"""
                name = "s"
                seeds = [0]
                config.wandb.api_key = "{secrets["config"]}"
                [stages.work]
                run = "python work.py {{config}} --token {secrets["flag"]}"
                env = {{ MY_TOKEN = "{secrets["step_environment"]}" }}
                outputs = {{ dump = "dump.json" }}
            """,
        }
    )
    project.run_git("remote", "add", "origin", f"https://me:{url_password}@example.org/lab.git")
    environment = {"WANDB_API_KEY": secrets["environment"], "ROOT": str(project.root)}
    stderr = project.run_runner("launch", ".", env=environment).stderr

    expected_length = sum(map(len, secrets.values())) + len(settings)
    assert project.query_column("select value from results where name = 'total_length'") == [expected_length]
    all_secrets = [*secrets.values(), url_password, HUGGING_FACE_TOKEN, PRIVATE_KEY_BODY]
    assert find_leaked_secrets(project, *all_secrets) == []
    assert [secret for secret in all_secrets if secret in stderr] == []
    assert REDACTION_MARKER in stderr

    run = json.loads(project.run_ledger("show", project.get_run_id(), "--format", "json").stdout)
    assert run["git"]["remotes"] == {"origin": "https://example.org/lab.git"}
    restored_directory = tmp_path / "restored"
    project.run_ledger("restore", run["run_id"], restored_directory)
    assert sorted(path.name for path in restored_directory.iterdir()) == ["settings.yaml", "study.toml", "work.py"]
    assert HUGGING_FACE_TOKEN in (restored_directory / "settings.yaml").read_text()
    project.run_ledger("verify")


def test_python_and_exec_store_no_token(project):
    project.write_files({".env": "DB_PASSWORD=tracked-value-1\n"})
    project.commit()
    source = "import ledger, sys\nledger.start(config={'auth': {'password': sys.argv[2]}}).log({'t': sys.argv[3]})"
    project.run("python", "-c", source, "--password", "hunter2!", GITHUB_TOKEN, env={"ODD_NAME": "unknown-value-1"})
    project.run_runner("exec", "--", "echo", "--api-key=exec-value-1", "wandb.token=exec-value-2", "--secret", "abc")
    python_secrets = ["hunter2!", GITHUB_TOKEN, "unknown-value-1", "tracked-value-1"]
    # `abc` also occurs in hashes, so the search is for its forms in the output and in the command's JSON list.
    exec_secrets = ["exec-value-1", "exec-value-2", "secret abc", '"abc"']
    assert find_leaked_secrets(project, *python_secrets, *exec_secrets) == []
    assert "credential" in project.run_python("import ledger; ledger.start().save('.env')", exit_code=1).stderr


def test_change_to_redacted_config_value_is_refused_in_locked_study(study):
    study.edit_file("study.toml", "lr = 0.001", 'lr = 0.001\nprompt_token = "left"')
    study.run_runner("launch", ".", "--seed", "0")
    study.edit_file("study.toml", "left", "right")
    assert "config.prompt_token" in study.run_runner("launch", ".", exit_code=3).stderr
    assert "needs a token that has changed" in study.run_runner("launch", ".", "--frozen", exit_code=3).stderr


@pytest.mark.parametrize(
    "text",
    [
        "api_key=SECRET1",
        "WANDB_API_KEY: SECRET1",
        '{"accessToken": "SECRET1 more"}',
        "train --hf-token SECRET1 --lr 1",
        "['--password', 'SECRET1']",
        "https://host/x?token=SECRET1&y=1",
        "postgres://me:p@SECRET1@host/db",
        "Authorization: Bearer SECRET1",
        f"cloning with {GITHUB_TOKEN}SECRET1",
    ],
)
def test_token_in_text_is_redacted(text):
    redacted_text = Redactor().redact_text(text)
    assert "SECRET1" not in redacted_text
    assert REDACTION_MARKER in redacted_text


@pytest.mark.parametrize(
    "text",
    [
        "time per token: 0.23, tokens: 512, max_tokens=64",
        "eos_token='</s>' tokenizer=bert use_token=true",
        "--token {config.token} --secret-door open obs_key=policy",
        "git@example.org:lab.git ssh://git@example.org:22/lab http://localhost:6006/a@b",
        "task-0123456789abcdef0123456789 sha 185ba5" + "0f" * 29,
    ],
)
def test_text_without_token_is_unchanged(text):
    assert Redactor().redact_text(text) == text


def test_source_that_only_refers_to_tokens_is_unchanged():
    source = b'token = base64_token2\npassword = "placeholder"\nkey = os.environ["API_KEY"]\n'
    assert Redactor().redact_file("a.py", source) is source


@pytest.mark.parametrize(
    ("path", "template"),
    [
        ("a.py", 'os.environ["WANDB_API_KEY"] = "%s"'),
        ("a.py", 'os.environ.setdefault("WANDB_API_KEY", "%s")'),
        ("a.py", 'api_key: str = "%s"'),
        ("a.py", 'parser.add_argument("--wandb-key", type=str, default="%s")'),
        ("a.py", 'wandb.login(key="%s")'),
        ("a.py", 'os.system("wandb login %s")'),
        ("a.ipynb", r'"os.environ[\"HF_TOKEN\"] = \"%s\"\n",'),
        ("a.sh", "python train.py --api-key %s --lr 1"),
        ("a.sh", "KEY=${WANDB_API_KEY:-%s}"),
        ("a.sh", "wandb login --relogin %s"),
        ("Dockerfile", "ENV WANDB_API_KEY %s"),
        ("job.yaml", "- name: WANDB_API_KEY\n  value: %s"),
        ("conf.yaml", "wandb:\n  key: %s"),
    ],
)
def test_token_in_source_file_is_redacted(path, template):
    source = template % ("0a1b2c3d" * 5)
    expected_source = template % REDACTION_MARKER
    assert Redactor().redact_file(path, source.encode()) == expected_source.encode()


def test_snapshots_of_exec_and_python_store_no_token(study):
    study.edit_file("study.toml", '"python smoke.py {config}"', '["python","smoke.py","--token","listed-value"]')
    study.write_files({"wandb_key.txt": "file-value-1", ".wandb_api_key": "file-value-2", "wandb": "#!/bin/sh"})
    (study.root / "wandb").chmod(0o755)
    study.run_runner("exec", "./wandb", "login", "login-value-1")
    study.run_python("import ledger; ledger.start(config={'wandb': {'key': 'nested-value-1'}})")
    assert find_leaked_secrets(study, "listed-value", "file-value", "login-value-1", "nested-value-1") == []
