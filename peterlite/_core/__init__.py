"""Messages, events, errors, budgets, the model and tool protocols, and the turn loop. No I/O."""
