"""What the in-process deployments read from their workspace and from MLflow."""

import json

import mlflow


class Deployment:
    """A subclass provides `root`, the workspace's path, and `tracking_uri`."""

    @property
    def summary(self):
        return json.loads((self.root / "latest/run.json").read_text())

    @property
    def client(self):
        return mlflow.MlflowClient(self.tracking_uri, self.tracking_uri)

    @property
    def champion(self):
        return str(self.client.get_model_version_by_alias("nightshelf", "champion").version)
