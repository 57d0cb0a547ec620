"""Checks that the schemas work outside Python: `tox -e schemas`."""
