"""Finds what repeats in pending work, so that one period is planned and the rest reuse it."""
