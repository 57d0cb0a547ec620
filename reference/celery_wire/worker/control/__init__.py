"""Receiving and answering control commands (spec chapter 9)."""
