"""Builds the items' content features from a run's catalogue and the titles in its log."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from nightshelf.models.item_content import ItemContent, TokenVectors
from nightshelf.schemas.tables import CATALOGUE, TITLES
from nightshelf.storage.runs import RunDirectory

_MAX_TOKEN_COUNT = 8192
_MAX_TOKENS_PER_ITEM = 12
_WORD_SEPARATOR_PATTERN = r"[^\pL\pM\pN]+"


def read_log_titles(run: RunDirectory, item_ids: pa.Array[Any]) -> pa.ChunkedArray[pa.StringScalar]:
    """Return each item's most frequent title in the log, or null."""
    titles = run.get_table(TITLES).read().group_by(["item_id", "title"]).aggregate([("rows", "sum")])
    titles = titles.sort_by([("rows_sum", "descending"), ("title", "ascending")])
    return titles["title"].take(pc.index_in(item_ids, titles["item_id"]))


def load_item_content(run: RunDirectory, item_ids: Sequence[str]) -> ItemContent | None:
    """Return the content of `item_ids`, or None if the run has neither a catalogue nor titles."""
    catalogue = run.get_table(CATALOGUE).read()
    # Token frequencies count the whole catalogue, so adding its new items to a dataset changes no other item.
    all_ids = pc.unique(pa.chunked_array([pa.array(item_ids, pa.string()), *catalogue["item_id"].chunks]))
    rows = catalogue.take(pc.index_in(all_ids, catalogue["item_id"]))
    titles = pc.coalesce(rows["title"], read_log_titles(run, all_ids))
    if not len(catalogue) and titles.null_count == len(titles):
        return None
    content = build_item_content(titles, rows["attributes"], rows["price"])
    return ItemContent.from_tensors({key: tensor[: len(item_ids)] for key, tensor in content.get_tensors().items()})


def build_item_content(
    titles: pa.ChunkedArray[Any], attributes: pa.ChunkedArray[Any], prices: pa.ChunkedArray[Any]
) -> ItemContent:
    """Vectorize the catalogue columns of these names. Each has one nullable value for each item."""
    words = pc.split_pattern_regex(pc.utf8_lower(titles.combine_chunks()), _WORD_SEPARATOR_PATTERN)
    price_values = torch.tensor(prices.fill_null(0).to_numpy(), dtype=torch.float64)
    log_prices = price_values.where(price_values > 0, torch.nan).log()
    relative_log_prices = (log_prices - log_prices.nanmedian()).nan_to_num().float()
    return ItemContent(
        _vectorize_tokens(words), _vectorize_tokens(attributes.combine_chunks()), relative_log_prices
    )


def _vectorize_tokens(token_lists: Any) -> TokenVectors:
    """Return TF-IDF vectors over the most frequent tokens that several items share. Each keeps its rarest."""
    item_count = len(token_lists)
    pairs = pa.table({"item": pc.list_parent_indices(token_lists), "token": pc.list_flatten(token_lists)})
    pairs = pairs.filter(pc.field("token") != "").group_by(["item", "token"]).aggregate([])
    counts = pairs.group_by("token").aggregate([("item", "count")]).filter(pc.field("item_count") > 1)
    vocabulary = counts.sort_by([("item_count", "descending"), ("token", "ascending")])[:_MAX_TOKEN_COUNT]
    pairs = pairs.append_column("index", pc.index_in(pairs["token"], vocabulary["token"])).drop_null()
    pairs = pairs.sort_by([("item", "ascending"), ("index", "descending")])

    items = pairs["item"].to_numpy()
    positions = np.arange(len(items)) - np.searchsorted(items, items)
    is_kept = positions < _MAX_TOKENS_PER_ITEM
    indices = (items[is_kept], positions[is_kept])
    tokens = np.zeros((item_count, positions[is_kept].max(initial=0) + 1), np.int32)
    tokens[indices] = pairs["index"].to_numpy()[is_kept]
    weights = np.zeros(tokens.shape, np.float32)
    weights[indices] = np.log((1 + item_count) / vocabulary["item_count"].to_numpy())[tokens[indices]]
    return TokenVectors(torch.from_numpy(tokens), torch.nn.functional.normalize(torch.from_numpy(weights)))
