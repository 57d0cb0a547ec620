"""Chains, groups, chords and callbacks (spec chapter 12)."""
