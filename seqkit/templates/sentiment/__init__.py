"""The sentiment task."""

from seqkit.templates.sentiment.template import Sentiment

__all__ = ["Sentiment"]
