"""The optional features. The core reaches them only through `_optional.py`."""
