"""Runs the suite on real implementations, and writes the tables of docs/matrix.md."""
