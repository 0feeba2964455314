"""The workspace: paths, Parquet, checkpoints and publishing."""
