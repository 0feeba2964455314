import pytest

from tests.support.input_files import CSV, ROWS, read_rows, write_file


def test_list_data_files_skips_manifests_metadata_and_markers(tmp_path):
    auxiliary_files = {
        "manifest": '{\n  "entries": [{"url": "s3://b/0000_part_00"}]\n}',
        "orders_manifest": '{"entries": []}',
        "5c1e-manifest.csv": "s3://b/0000_part_00\n",
        "5c1e.csv.metadata": b"\n\x1b\0",
        "manifest-summary.json": '{"itemCount": 2}',
        "0000_part_00.crc": b"crc\0",
        "0000_part_00.md5": "0123  0000_part_00\n",
        "export_info_orders.json": "{}",
        "schema.json": "[]",
        "_spark_metadata/0": "v1\n",
        "_committed_17": "{}",
        "day_$folder$": "",
        "orders.done": "2\n",
        "0001_part_00._COPYING_": "eve|",
    }
    for name, content in auxiliary_files.items():
        write_file(tmp_path / name, content)
    write_file(tmp_path / "0000_part_00", "ann|007\nbob|8\n")
    assert read_rows(tmp_path, user=1, item=2) == ROWS
    assert read_rows(tmp_path / "*", user=1, item=2) == ROWS


@pytest.mark.parametrize("name", ["shipping_manifest.csv", "orders.csv.done", "_orders.csv"])
def test_list_data_files_keeps_a_log_that_is_named_like_a_marker(tmp_path, name):
    write_file(tmp_path / ".cache" / name, CSV)
    assert read_rows(tmp_path / ".cache/*") == ROWS
