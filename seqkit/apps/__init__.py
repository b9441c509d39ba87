"""Describes an exported file to those who put it in an app, and writes the code that calls it."""

from seqkit.apps.code import write_code
from seqkit.apps.inspection import count_ops, describe, inspect

__all__ = ["count_ops", "describe", "inspect", "write_code"]
