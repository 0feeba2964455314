"""A run's report: one HTML file that needs no network and runs no script."""
