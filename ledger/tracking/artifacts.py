"""Creates the `Artifact` payloads for the files that a run read or wrote."""

from __future__ import annotations

import os
from pathlib import Path

from ledger.source.inputs import ContentDigest
from ledger.source.snapshot import put_redacted_blob
from ledger.store.events import EXTERNAL_PATH_BLOB, Artifact
from ledger.store.files import hash_bytes
from ledger.store.kinds import ArtifactRole
from ledger.store.layout import Store

# Larger files are checkpoints and data, which are stored without a search for secrets.
_MAX_REDACTED_FILE_BYTES = 4 << 20


def create_input_artifact(
    store: Store, path: Path, root: Path, digest: ContentDigest, name: str | None = None
) -> Artifact:
    """Return the payload for the input at `path`, relative to `root`. `name` is its placeholder in a study."""
    return _create_artifact(store, ArtifactRole.INPUT, path, root, digest, name=name)


def create_output_artifact(store: Store, path: Path, root: Path, name: str | None = None) -> Artifact:
    """Store the file at `path`, and return its payload, relative to `root`. `name` is for a declared output."""
    content_blob: str | None
    if path.stat().st_size > _MAX_REDACTED_FILE_BYTES:
        digest = ContentDigest(*store.blobs.put_file(path))
        content_blob = digest.blake3
    else:
        content = path.read_bytes()
        digest = ContentDigest(hash_bytes(content), len(content))
        content_blob = put_redacted_blob(store, str(path), content)
    return _create_artifact(store, ArtifactRole.OUTPUT, path, root, digest, name=name, content_blob=content_blob)


def create_unstored_output_artifact(store: Store, path: Path, root: Path, digest: ContentDigest) -> Artifact:
    """Return the payload for the output at `path`, relative to `root`, without storing the file."""
    return _create_artifact(store, ArtifactRole.OUTPUT, path, root, digest)


def _create_artifact(
    store: Store,
    role: ArtifactRole,
    path: Path,
    root: Path,
    digest: ContentDigest,
    *,
    name: str | None = None,
    content_blob: str | None = None,
) -> Artifact:
    blobs = {"content": content_blob} if content_blob else {}
    absolute_path = Path(os.path.abspath(path))
    if absolute_path.is_relative_to(root):
        display_path = str(absolute_path.relative_to(root))
    else:
        # An event contains no absolute path, so that it can be shared without identifying a user or a host.
        display_path = f"…/{absolute_path.name}"
        blobs[EXTERNAL_PATH_BLOB] = store.blobs.put_json(store.redactor.redact_text(str(absolute_path)))
    display_path = store.redactor.redact_text(display_path)
    return Artifact(role=role, name=name, path=display_path, blake3=digest.blake3, size=digest.size, blobs=blobs)
