"""Visits: reading them, and ranking what may be clicked next."""
