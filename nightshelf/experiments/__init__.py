"""Benchmarks and hyperparameter tuning, which publish nothing."""
