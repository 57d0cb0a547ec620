"""Results, chords and saved groups in Redis (spec chapters 8 and 12)."""
