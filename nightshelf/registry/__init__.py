"""MLflow: runs, the loadable model, versions and the gate."""
