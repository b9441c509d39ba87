"""Checks that your own cells and templates can run in your tests. seqkit's pass the same ones."""

from seqkit.testing.cells import check_cell
from seqkit.testing.templates import check_file, check_template

__all__ = ["check_cell", "check_file", "check_template"]
