"""From files as people save them to text, tables, numbers and times. Every task reads through it.

The table libraries are imported where they are used, since answering a string needs none.
"""
