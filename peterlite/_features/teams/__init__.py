"""Several agents in one call: teams, fan-outs, and sessions run side by side."""
