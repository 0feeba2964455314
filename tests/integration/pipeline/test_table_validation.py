"""A table that fails its checks stops the run, and the next step refuses to start."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nightshelf.pipeline.runner import run_step
from nightshelf.schemas.errors import InputError, NightshelfError
from nightshelf.schemas.step_results import ScoreResult
from nightshelf.schemas.tables import BY_USER, EVENTS
from tests.support.spark_deployment import run_steps


def rewrite_largest_file(stored_table, transform):
    path = max((file.path for file in stored_table.list_files()), key=lambda path: pq.read_metadata(path).num_rows)
    pq.write_table(transform(pq.read_table(path)), path)


def replace_column(rows, name, values):
    return rows.set_column(rows.schema.get_field_index(name), name, pa.array(values, rows[name].type))


def test_check_input_rejects_events_with_an_empty_id(deployment_copy):
    context = deployment_copy.resume_run()
    rewrite_largest_file(
        context.run.get_table(EVENTS), lambda rows: replace_column(rows, "item_id", [""] * len(rows))
    )
    with pytest.raises(InputError, match="table events, column item_id, rule “is never empty”"):
        run_step(context, "check_input")
    with pytest.raises(InputError, match="check_input has not finished"):
        run_step(context, "interactions")


def test_negatives_rejects_a_user_index_out_of_range(deployment_copy):
    context = deployment_copy.resume_run()
    table = context.run.get_table(BY_USER)
    rewrite_largest_file(table, lambda rows: replace_column(rows, "user_index", range(999, 999 + len(rows))))
    with pytest.raises(NightshelfError, match="table negatives, column user_index, rule “is an index into users”"):
        run_step(context, "negatives")
    with pytest.raises(InputError, match="negatives has not finished"):
        run_step(context, "train")


def test_check_output_rejects_a_list_with_a_missing_rank(deployment_copy):
    expected_manifest = deployment_copy.summary
    expected_lists = deployment_copy.lists
    context = deployment_copy.resume_run()
    run_steps(context, "refit", "digest")
    table = context.run.get_release_table(context.require_result(ScoreResult).release)
    rewrite_largest_file(table, lambda rows: rows.slice(1))
    with pytest.raises(NightshelfError, match="table top_n, column rank, rule “counts from 1 with no gaps”"):
        run_step(context, "check_output")
    with pytest.raises(InputError, match="check_output has not finished"):
        run_step(context, "publish")
    assert deployment_copy.summary == expected_manifest
    assert deployment_copy.lists == expected_lists
    assert deployment_copy.champion == "1"
