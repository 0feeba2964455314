"""Throughput and scaling benchmarks, comparisons with other libraries, and the plot of docs/results.md."""
