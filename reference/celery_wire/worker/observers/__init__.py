"""Telling people and monitors what happens to tasks."""
