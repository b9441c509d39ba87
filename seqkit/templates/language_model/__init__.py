"""The `LanguageModel` template."""

from seqkit.templates.language_model.template import LanguageModel

__all__ = ["LanguageModel"]
