"""Anomaly checks on a run's log and lists."""
