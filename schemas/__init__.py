"""Tables and their rules, settings and recipes."""
