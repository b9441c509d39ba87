"""Text inside the graph, from builtin ops alone. Only the converter's process imports this."""
