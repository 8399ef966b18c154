"""One codec per wire API, providers as data, and the fake model."""
