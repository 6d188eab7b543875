"""The library calls behind sorting, FFT and factorisations, each with its gradient."""
