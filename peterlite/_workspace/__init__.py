"""Run agent code on live objects, and describe, fingerprint, isolate and restore them."""
