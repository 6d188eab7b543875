"""The loop IR: its terms, index algebra and text, and what back ends ask of it."""
