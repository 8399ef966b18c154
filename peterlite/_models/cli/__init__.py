"""The Claude Code and Codex programs, each driven so that it looks like an ordinary model."""
