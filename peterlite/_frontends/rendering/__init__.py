"""A session as rows of styled text, for a terminal or as HTML. Every front shares it."""
