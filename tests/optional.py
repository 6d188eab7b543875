"""Optional packages and programs, without which a test skips. In CI it fails instead."""

import importlib
import os

import pytest


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason, allow_module_level=True)


def required(module):
    try:
        return importlib.import_module(module)
    except ImportError as error:
        missing(f"needs {module}: {error}")
