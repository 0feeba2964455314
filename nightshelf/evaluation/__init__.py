"""Ranking metrics, the gate, outcomes, and the tune-fit-evaluate path."""
