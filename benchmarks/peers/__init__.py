"""The same work done by other tools. Each module is a program that reads and writes what cnnpipe does."""
