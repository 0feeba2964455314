import pyarrow as pa
import pytest
import torch

from nightshelf.models.checkpoint import Checkpoint
from nightshelf.models.trending import TrendingConfig
from nightshelf.scoring.bundle_scorer import BundleScorer
from nightshelf.scoring.similarity import compute_item_vectors
from nightshelf.storage.location import Location
from nightshelf.storage.model_files import ScoringBundle, save_bundle
from tests.support.datasets import build_dataset


@pytest.fixture
def scorer(tmp_path):
    """Item i4 is blocked, and i2 and i3 share a category with a cap of 1."""
    dataset = build_dataset([[0], [0, 1, 2, 3, 4], [2, 3, 4], [2]], 5, ["b", "d", "c", "a"])
    rule_tensors = {
        "eligible": torch.tensor([True, True, True, True, False]),
        "blocked": torch.tensor([False, False, False, False, True]),
        "categories": torch.tensor([-1, -1, 0, 0, -1]),
        "cap": torch.tensor(1),
    }
    checkpoint = Checkpoint(TrendingConfig(), dataset.user_ids, dataset.item_ids, {}, 0)
    file = Location.from_path(tmp_path) / "bundle.safetensors"
    save_bundle(ScoringBundle(checkpoint, dataset, compute_item_vectors(dataset), rule_tensors), file)
    return BundleScorer(file.path, top_n=4)


def test_compute_list_rows_applies_the_stored_rules(scorer):
    rows = scorer.compute_list_rows().to_pylist()
    assert [row["item_id"] for row in rows if row["user_id"] == "b"] == ["i2", "i1"]


def test_compute_list_rows_splits_the_users_in_id_order(scorer):
    parts = [scorer.compute_list_rows(user_range=slice(start, start + 2)) for start in (0, 2)]
    assert set(parts[0]["user_id"].to_pylist()) == {"a", "b"}
    assert pa.concat_batches(parts) == scorer.compute_list_rows()


def test_compute_similar_item_rows_lists_only_eligible_items(scorer):
    assert set(scorer.compute_similar_item_rows()["similar_item_id"].to_pylist()) == {"i0", "i1", "i2", "i3"}
