"""The host: settings and trust, files, secrets, sign-ins, HTTP, processes and the audit hook."""
