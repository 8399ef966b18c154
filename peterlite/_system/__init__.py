"""The host: files, locks, secrets, HTTP and the person at the terminal."""
