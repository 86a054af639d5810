"""A plan with the hashes of its source and inputs. A freeze stores it as its `basis` blob."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct, field

from ledger.errors import Damaged, Diagnostic
from ledger.store.blobs import BlobStore
from ledger.study.plan import AXES, Plan


class EditableInstall(Struct, frozen=True):
    """The source of a package that is installed in editable mode from outside the project's snapshot."""

    snapshot: str
    source_hash: str


class ResolvedStudyInput(Struct, frozen=True):
    """The file that a `StudyInput` resolves to at some coordinates. None on an axis matches every cell."""

    condition: str | None
    task: str | None
    seed: int | None
    blake3: str
    size: int
    path: str
    run_directory: str = msgspec.field(name="folder")
    """The directory of the run that wrote the file, relative to the store's `runs_directory`."""
    run_id: str

    def matches_coordinates(self, coordinates: Mapping[str, Any]) -> bool:
        """Return whether this is the file for the cell at `coordinates`."""
        return all(getattr(self, axis) in (None, coordinates.get(axis)) for axis in AXES)


class ResolvedPlan(Struct, frozen=True):
    """A plan, and everything that its runs would read."""

    plan: Plan
    snapshot: str
    source_hashes: dict[str, str] = field(name="sources")
    """By step."""
    input_hashes: dict[str, str] = field(name="inputs")
    editable_installs: dict[str, dict[str, EditableInstall]] = field(name="editables")
    """By step, then by package."""
    git: str | None = None
    study_inputs: dict[str, list[ResolvedStudyInput]] | None = field(default=None, name="borrowed")

    def get_input_hashes(self, task: str | None) -> dict[str, str]:
        """Return the entries of `input_hashes` that a cell of `task` can read, including the undeclared ones."""
        task_input_keys = set(self.plan.get_input_keys(task).values())
        return {
            key: blake3
            for key, blake3 in self.input_hashes.items()
            if key in task_input_keys or key not in self.plan.inputs
        }


def put_document(blobs: BlobStore, document: Struct) -> str:
    """Store `document` as a JSON blob and return its hash."""
    # This uses the standard library's encoder, since a config may contain infinities, which msgspec writes as null.
    return blobs.put_json(msgspec.to_builtins(document))


def get_document[T](blobs: BlobStore, blob: str, document_type: type[T]) -> T:
    """Return `blob` decoded as a `document_type`. Raise `Damaged` if it is missing, corrupted or malformed."""
    try:
        return msgspec.convert(blobs.get_json(blob), document_type)
    except (ValueError, RecursionError) as error:
        hint = "it came from a pulled ledger: freeze the study again from your own files"
        raise Damaged(Diagnostic(f"blob {blob[:12]} is not a valid frozen plan", str(error), hint)) from None
