"""Spark jobs, their Arrow kernels, the Spark session and table validation."""
