"""Code that several test modules share. The fixtures are in tests/conftest.py."""
