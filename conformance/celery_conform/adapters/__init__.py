"""Reads an adapter's manifest, installs the adapter and runs it as a process."""
