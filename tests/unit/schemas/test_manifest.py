import json
import tarfile
from pathlib import Path

import pytest
from pydantic import ValidationError

from nightshelf.schemas.manifest import RunManifest
from nightshelf.schemas.step_results import ShortlistResult
from tests.support.commands import DATE
from tests.support.manifests import build_manifest

ARCHIVE = Path(__file__).parents[2] / "compatibility/format-1.tar.xz"


def read_stored_documents(suffix):
    with tarfile.open(ARCHIVE) as archive:
        members = [member for member in archive if member.isfile() and member.name.endswith(suffix)]
        return [json.load(archive.extractfile(member)) for member in members]


def test_shortlist_result_reads_the_category_cap_of_format_1():
    document = read_stored_documents("/shortlist.json")[0]
    assert ShortlistResult.model_validate(document).constraint_limits == {"category_cap": 3}


def test_manifest_round_trips_each_run_json_of_format_1():
    documents = read_stored_documents("/run.json")
    assert documents
    for document in documents:
        assert RunManifest.model_validate(document).to_json() == document


def test_manifest_retains_a_key_that_it_does_not_know():
    document = build_manifest(DATE).to_json() | {"added_later": [1]}
    assert RunManifest.model_validate(document).to_json() == document


def test_manifest_names_a_missing_key():
    document = build_manifest(DATE).to_json()
    del document["lists"]["rows"]
    with pytest.raises(ValidationError, match=r"lists\.rows"):
        RunManifest.model_validate(document)
