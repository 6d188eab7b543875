"""The plan: its records, how it is made from a placed program, and its costs."""
