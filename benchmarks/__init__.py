"""Measurements on real brokers. Run each from the repository's root, with `python -m`."""
