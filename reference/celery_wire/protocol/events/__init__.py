"""Events, and what a monitor makes of them (spec chapter 10)."""
