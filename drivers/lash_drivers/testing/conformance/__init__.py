"""Suites of pytest tests to run against your own implementation of a protocol."""
