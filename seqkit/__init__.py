"""Fast recurrent layers for Keras 3, and task templates that end in a TFLite file."""

__version__ = "0.1.0"
