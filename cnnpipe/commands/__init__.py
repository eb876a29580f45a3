"""One module a command: artifacts in, artifact out. These functions are the Python API."""
