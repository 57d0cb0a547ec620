"""Forking child processes, talking to them and ending them, whatever they are for."""
