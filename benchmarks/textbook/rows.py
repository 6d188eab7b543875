"""Loops over the rows of a large matrix."""

from benchmarks.textbook.program import program, scaled


@program(lambda rng, scale: (rng.normal(size=(scaled(1000, scale), 1000)),))
def map_rows(np, x):
    def softmax(row):
        e = np.exp(row - row.max())
        return e / e.sum()

    out = np.empty_like(x)
    for i in range(len(x)):
        out[i] = softmax(x[i])
    return out


@program(lambda rng, scale: (rng.normal(size=(2000, 2000)), scaled(100, scale)))
def change_rows(np, a, changes):
    n = len(a)
    total = 0.0
    for change in range(changes):
        i = 7 * change % n
        a[i] = 0.5 * a[i] + 1
        total += float(a[i, change % n])
    return total
