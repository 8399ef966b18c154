"""The command line. It holds no agent logic."""
