"""Task templates: raw data in, answers out. Importing them loads no backend."""

from seqkit.options import option
from seqkit.templates.base import Template, find, load, tasks
from seqkit.templates.clickstream import Clickstream
from seqkit.templates.config import Config
from seqkit.templates.forecast import Forecast
from seqkit.templates.language_model import LanguageModel
from seqkit.templates.sentiment import Sentiment
from seqkit.templates.speech import SpeechCommands
from seqkit.templates.translation import Translation

__all__ = [
    "Clickstream",
    "Config",
    "Forecast",
    "LanguageModel",
    "Sentiment",
    "SpeechCommands",
    "Template",
    "Translation",
    "find",
    "load",
    "option",
    "tasks",
]
