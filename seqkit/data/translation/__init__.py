"""Sentence pairs: reading and packing them, and translating with a network."""
