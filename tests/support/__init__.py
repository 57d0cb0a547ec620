"""What tests of real workers share. `tests.support.fixtures` has the fixtures."""
