"""Tasks under seeded faults. docs/chaos.md has the method."""
