"""The typed events read and write everything that released versions have stored."""

import json
import zipfile

import pytest
from project import REPO

from ledger.store.decoding import PAYLOAD_TYPES, decode_event
from ledger.store.events import encode_event

ARCHIVES = sorted([*REPO.glob("tests/stores/*.zip"), *REPO.glob("studies/*/evidence/*.zip")])


def read_event_lines(archive_path):
    lines = []
    with zipfile.ZipFile(archive_path) as archive:
        for name in archive.namelist():
            if name.endswith(".jsonl") and "events/" in name:
                lines += archive.read(name).splitlines()
    return lines


def drop_unset_fields(payload):
    """Return `payload` without the optional fields that are null or false, which a writer may omit."""
    return {key: value for key, value in payload.items() if value is not None and value is not False}


@pytest.mark.parametrize("archive_path", ARCHIVES, ids=lambda path: f"{path.parents[1].name}/{path.stem}")
def test_stored_events_lose_no_field_when_decoded_and_encoded(archive_path):
    lines = read_event_lines(archive_path)
    assert lines
    for line in lines:
        stored_event = json.loads(line)
        payload = decode_event(line, PAYLOAD_TYPES[stored_event["kind"]]).payload
        assert drop_unset_fields(encode_event(payload).payload) == drop_unset_fields(stored_event["payload"])
