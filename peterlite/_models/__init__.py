"""Model providers: choosing a model, one codec for each wire API, and the fake model."""
