"""Control flow in the graph: loops and branches, whose bodies are programs of their own."""
