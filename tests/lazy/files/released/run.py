"""A small training run that uses every kind of state that a checkpoint holds.

The files beside this one are what release 0.1.0 wrote when it ran this as a script. Later releases
must resume from them, so they are never written again.
"""

import json
from pathlib import Path

import numpy as np

import lazy
from lazy import nn, optim
from lazy.nn import functional as F

FOLDER = Path(__file__).parent
NOTES = {"epoch": 2, "best": (0.25, None), "tags": ["a", "é"], 7: True}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        layers = [nn.Linear(5, 6, bias=False), nn.BatchNorm1d(6), nn.Tanh(), nn.Dropout(0.25)]
        self.layers = nn.Sequential(*layers, nn.Linear(6, 3))
        self.gain = nn.Parameter(lazy.ones(3, dtype=lazy.float16))

    def forward(self, x):
        return self.layers(x) * self.gain.astype(lazy.float32)


def new_run(seed):
    lazy.random.seed(seed)
    model = Model()
    optimizer = optim.AdamW(model.parameters(), lr=0.05)
    return {
        "model": model,
        "optimizer": optimizer,
        "schedule": optim.lr_scheduler.CosineAnnealingLR(optimizer, 12),
        "scaler": optim.GradScaler(init_scale=64.0, growth_interval=3),
        "batches": np.random.default_rng(seed),
    }


def train(steps, model, optimizer, schedule, scaler, batches):
    """The loss of each step, then the loss with running statistics, and the scaler's scale."""
    results = []
    for _ in range(steps):
        x = batches.standard_normal((16, 5), np.float32)
        loss = F.cross_entropy(model(x), x[:, :3].argmax(1))
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        schedule.step()
        results.append(loss.item())
    results.append(F.cross_entropy(model.eval()(x), x[:, :3].argmax(1)).item())
    model.train()
    return [*results, float(scaler.get_scale())]


if __name__ == "__main__":
    train(4, **(run := new_run(0)))
    data = {"notes": NOTES, "counts": np.int16([1, 2]), "mean": lazy.asarray([0.5])}
    for name in ("run.safetensors", "run.npz"):
        lazy.save_checkpoint(FOLDER / name, **run, **data)
    (FOLDER / "results.json").write_text(json.dumps(train(5, **run), indent=1) + "\n")
