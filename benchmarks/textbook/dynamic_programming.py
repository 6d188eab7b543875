"""Tables filled by elements, by rows and all at once."""

from benchmarks.textbook.program import program, scaled


@program(lambda rng, scale: tuple(rng.integers(0, 4, (2, scaled(300, scale, 2)))))
def edit_distance(np, s, t):
    m, n = len(s), len(t)
    d = np.zeros((m + 1, n + 1))
    d[:, 0] = np.arange(m + 1)
    d[0, :] = np.arange(n + 1)
    for i in range(1, m + 1):
        for j in range(1, n + 1):
            cost = 0 if s[i - 1] == t[j - 1] else 1
            d[i, j] = min(d[i - 1, j] + 1, d[i, j - 1] + 1, d[i - 1, j - 1] + cost)
    return d


def items(rng, scale):
    count = scaled(800, scale)
    return rng.integers(1, 2000, count), rng.uniform(1, 100, count), 200_000


@program(items)
def knapsack(np, weights, values, capacity):
    best = np.zeros(capacity + 1)
    for w, value in zip(weights, values, strict=True):
        if w <= capacity:
            best[w:] = np.maximum(best[w:], best[:-w] + value)
    return best


@program(lambda rng, scale: (rng.uniform(1, 100, (scaled(500, scale, 3),) * 2),))
def floyd_warshall(np, distance):
    n = len(distance)
    for i in range(n):
        distance[i, i] = 0
    for k in range(n):
        distance = np.minimum(distance, distance[:, k, None] + distance[None, k, :])
    return distance


def hidden_markov_model(rng, scale):
    states, symbols = 10, 6
    transition, emission = (rng.dirichlet([1] * n, states) for n in (states, symbols))
    return transition, emission, rng.integers(0, symbols, scaled(9000, scale))


@program(hidden_markov_model)
def viterbi(np, transition, emission, observed):
    steps, states = len(observed), len(transition)
    log_a, log_b = np.log(transition), np.log(emission)
    score = np.zeros((steps, states))
    came_from = np.zeros((steps, states), dtype=int)
    score[0] = log_b[:, observed[0]] - np.log(states)
    for t in range(1, steps):
        candidates = score[t - 1][:, None] + log_a
        came_from[t] = np.argmax(candidates, axis=0)
        score[t] = np.max(candidates, axis=0) + log_b[:, observed[t]]
    path = np.zeros(steps, dtype=int)
    path[-1] = np.argmax(score[-1])
    for t in range(steps - 2, -1, -1):
        path[t] = came_from[t + 1, path[t + 1]]
    return path, score[-1].max()
