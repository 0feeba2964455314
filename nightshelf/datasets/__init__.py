"""A generated demo log, public benchmark datasets, and their train-test splits."""
