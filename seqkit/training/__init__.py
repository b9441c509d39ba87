"""What a template's `fit` is made of."""
