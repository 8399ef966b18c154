"""Sessions, the harness, the gate and the prompt."""
