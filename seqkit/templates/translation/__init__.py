"""The translation task."""

from seqkit.templates.translation.template import Translation, TranslationConfig

__all__ = ["Translation", "TranslationConfig"]
