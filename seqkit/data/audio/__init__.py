"""Reading audio, and turning a network's outputs into commands. Nothing here imports Keras."""
