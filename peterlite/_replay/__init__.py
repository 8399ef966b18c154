"""Cassettes: format, matching and drift. Knows no provider."""
