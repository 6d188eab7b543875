"""NumPy programs with Python loops, written as textbooks write them and run unchanged on lazy."""

from benchmarks.textbook import (
    dynamic_programming,
    estimation,
    factorisations,
    iterations,
    rows,
    time_stepping,
)
from benchmarks.textbook.program import Program

PROGRAMS = {
    name: each
    for subject in (
        factorisations,
        iterations,
        dynamic_programming,
        time_stepping,
        estimation,
        rows,
    )
    for name, each in vars(subject).items()
    if isinstance(each, Program)
}
