"""The function of each pipeline step."""
