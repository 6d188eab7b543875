"""Small programs whose plans the tests of `explain` look at."""

import linecache

import numpy as np

import lazy
from lazy import nn
from tests.oracles import normal

# Whatever could end a string, an element, a comment or a label in HTML, JavaScript, SVG or DOT.
AWKWARD = (
    "</script><img src=x onerror=alert(1)><!-- \"q\" 'a' &amp; &bogus; ${x} $data \\N {|} é \\"
)


class Block(nn.Module):
    def __init__(self):
        self.norm = nn.LayerNorm(32)
        self.mlp = nn.Sequential(nn.Linear(32, 128), nn.GELU(), nn.Linear(128, 32))

    def forward(self, x):
        return x + self.mlp(self.norm(x))


class Model(nn.Module):
    def __init__(self, layers):
        self.embedding = nn.Embedding(50, 32)
        self.blocks = nn.Sequential(*(Block() for _ in range(layers)))
        self.head = nn.Linear(32, 50)

    def forward(self, tokens):
        return self.head(self.blocks(self.embedding(tokens)))


def trainer(layers=3, tokens=1024):
    """A function that takes a step and gives its loss. It is in its stride.

    With more tokens, one chain would take in several blocks.
    """
    model, batch = Model(layers), lazy.asarray(np.arange(tokens) % 50)
    optimizer = lazy.optim.AdamW(model.parameters())

    def step():
        loss = nn.functional.cross_entropy(model(batch), batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    step().item()
    step().item()
    step.model = model
    return step


def awkward_plan():
    """Its file name, source line and module names all have the awkward text."""
    source, file = f"y = lazy.exp(model(x))  # {AWKWARD}\n", '<b>&bogus;"\\N\x01\udcff.py'
    linecache.cache[file] = (len(source), None, [source], file)
    layer = type("<i>&lt;\\", (nn.Linear,), {})(64, 64)
    lazy.realize(layer.parameters())
    names = {"lazy": lazy, "model": layer, "x": lazy.asarray(normal(100, 64))}
    exec(compile(source, file, "exec"), names)
    return lazy.explain(names["y"])
