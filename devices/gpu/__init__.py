"""The mapping of the loop IR to GPU threads, which every GPU back end shares."""
