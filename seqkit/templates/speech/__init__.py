"""The speech-commands task."""

from seqkit.templates.speech.template import SpeechCommands

__all__ = ["SpeechCommands"]
