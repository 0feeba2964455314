"""The models, their registry, the dataset and the checkpoint. They need only torch and numpy."""
