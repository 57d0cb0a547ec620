"""Loads the spec's requirements and JSON Schemas."""
