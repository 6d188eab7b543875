"""Generates the LLVM IR of a scheduled kernel."""
