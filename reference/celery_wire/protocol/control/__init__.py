"""Remote control (spec chapter 9)."""
