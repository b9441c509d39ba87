"""The `Clickstream` template."""

from seqkit.templates.clickstream.template import Clickstream

__all__ = ["Clickstream"]
