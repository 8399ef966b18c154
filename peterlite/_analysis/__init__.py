"""What a piece of code would read and change. Runs nothing."""
