"""Gives each case its brokers, namespaces and drivers, and cleans up after it."""
