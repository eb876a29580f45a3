"""What the network step is made of: a graph, and its view of an image."""
