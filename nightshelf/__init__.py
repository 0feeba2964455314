"""A nightly batch recommender: an event log in, a checked top-N list for every user out."""
