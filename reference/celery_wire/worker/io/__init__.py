"""Carrying out the core's decisions on the broker and the result backend."""
