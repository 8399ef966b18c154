"""Running code on live objects; describing and fingerprinting them."""
