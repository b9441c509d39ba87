"""Files that stay whole when the process that writes them is killed. No Keras."""
