"""Single-fault variants of the reference, which the suite must catch. See docs/mutants.md."""
