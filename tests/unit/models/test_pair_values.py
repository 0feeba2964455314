import torch
from hypothesis import given
from hypothesis import strategies as st

from nightshelf.models.matrix import decode_pairs, encode_pairs
from nightshelf.models.pair_values import PairValues

ROW_COUNT = 3
ITEM_COUNT = 6
ENTRIES = st.lists(st.tuples(st.integers(0, ROW_COUNT - 1), st.integers(0, ITEM_COUNT - 1), st.integers(1, 3)))


def build_sparse_and_dense(entries):
    rows, items, values = torch.tensor(entries, dtype=torch.long).view(-1, 3).T
    dense = torch.zeros(ROW_COUNT, ITEM_COUNT).index_put_((rows, items), values.float(), accumulate=True)
    return PairValues.from_entries(ROW_COUNT, rows, items, values.float()[:, None]), dense


@given(ENTRIES, st.sampled_from([[[1, 2, 3]], [[4]], [[5, 0]], [[0, 1], [3, 3], [5, 2]]]))
def test_gather_values_equals_a_dense_lookup(entries, candidates):
    sparse, dense = build_sparse_and_dense(entries)
    candidates = torch.tensor(candidates)
    assert torch.equal(sparse.gather_values(candidates)[..., 0], dense.gather(1, candidates.expand(ROW_COUNT, -1)))


@given(ENTRIES)
def test_compute_ranks_counts_the_larger_values_of_the_row(entries):
    sparse, dense = build_sparse_and_dense(entries)
    rows, items = decode_pairs(sparse.keys)
    assert torch.equal(sparse.compute_ranks(0), (dense[rows] > dense[rows, items, None]).sum(1))


@given(ENTRIES)
def test_compute_row_maxima_omits_excluded_pairs(entries):
    sparse, dense = build_sparse_and_dense(entries)
    rows = torch.tensor([0, 2, 2])
    items = torch.tensor([1, 5, 0])
    dense[rows, items] = 0
    assert torch.equal(sparse.exclude_pairs(encode_pairs(rows, items)).compute_row_maxima()[:, 0], dense.amax(1))
