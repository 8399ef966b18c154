"""The console. `text`, `markdown` and `transcript` know no terminal, so any front can use them."""
