"""Send requests to models, and record and replay their replies in cassettes."""
