"""The function of each command."""
