"""`verify` detects random edits to a store: 200 by default, and 1,000 with FAULTS=long."""

from blake3 import blake3
from fault_settings import IS_LONG_RUN, create_rng
from scenarios import get_store

from ledger import BadInput, LedgerError, Refused
from ledger.audit.verify import audit_store

EDIT_COUNT = 1000 if IS_LONG_RUN else 200


def edit_content(rng, content, sibling_paths):
    """Return a random edit of `content`, the content of one of `sibling_paths`, or None to delete the file."""
    offset = rng.randrange(len(content))
    lines = content.splitlines(keepends=True)
    line_index = rng.randrange(len(lines))
    flipped_byte = bytes([content[offset] ^ 1 << rng.randrange(8)])
    edits = {
        "flip a bit": content[:offset] + flipped_byte + content[offset + 1 :],
        "delete a byte": content[:offset] + content[offset + 1 :],
        "insert a byte": content[:offset] + rng.randbytes(1) + content[offset:],
        "truncate at a byte": content[:offset],
        "truncate at a line": b"".join(lines[:line_index]),
        "delete a line": b"".join(lines[:line_index] + lines[line_index + 1 :]),
        "duplicate a line": b"".join(lines[: line_index + 1] + lines[line_index:]),
        "shuffle the lines": b"".join(rng.sample(lines, len(lines))),
        "copy another file": rng.choice(sibling_paths).read_bytes(),
        "delete the file": None,
    }
    return rng.choice(list(edits.values()))


def is_corruption_reported(project):
    try:
        return bool(audit_store(get_store(project)).errors)
    except LedgerError as error:
        return not isinstance(error, BadInput | Refused)


def record_varied_events(study):
    """Record a refusal, a failure, a retry, a second version with a kept stage, and an exploratory run."""
    study.run_runner("launch", ".", "train", exit_code=3)
    study.run_runner("launch", ".", env={"CRASH": "1"}, exit_code=1)
    study.run_runner("retry", study.get_run_id("status = 'failed'"), "--reason", "again")
    study.edit_file("evaluate.py")
    study.run_runner("freeze", ".", "--reason", "edit", "--keep", "train")
    study.run_runner("launch", ".")
    study.run_python("import ledger\nwith ledger.start(config={'a': 1}) as run: run.log({'x': 1, 't': 'text'})")


def test_verify_detects_every_edit_and_accepts_unedited_store(study):
    record_varied_events(study)
    rng = create_rng("edits")
    path_groups = [sorted(study.store.glob(pattern)) for pattern in ("events/*/*", "points/*", "blobs/*/*")]
    edit_count = 0
    while edit_count < EDIT_COUNT:
        assert not is_corruption_reported(study)
        paths = rng.choice(path_groups)
        path = rng.choice(paths)
        original_content = path.read_bytes()
        edited_content = edit_content(rng, original_content, paths)
        if edited_content == original_content:
            continue

        path.unlink()
        # Half of the edited files are also renamed to match their new hash.
        original_hash = blake3(original_content).hexdigest()
        edited_hash = blake3(edited_content or b"").hexdigest()
        renamed_path = path.with_name(path.name.replace(original_hash, edited_hash))
        edited_path = renamed_path if rng.random() < 0.5 and not renamed_path.exists() else path
        if edited_content is not None:
            edited_path.write_bytes(edited_content)
        assert is_corruption_reported(study), (path, edited_content)

        edited_path.unlink(missing_ok=True)
        path.write_bytes(original_content)
        edit_count += 1
