"""The deferred DAG: dtypes, primitives, nodes and their traversal."""
