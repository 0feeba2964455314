"""Turns a model's scores into lists: the top-N kernel, the ranking policy, similar items and the Spark UDFs."""
