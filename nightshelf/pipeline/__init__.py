"""Step specifications, the runner, planning and anomaly checks."""
