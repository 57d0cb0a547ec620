"""Sending periodic tasks."""
