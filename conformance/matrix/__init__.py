"""Runs the suite on real implementations, and writes the generated part of docs/matrix.md."""
