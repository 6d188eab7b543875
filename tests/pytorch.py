"""Runs the same module here and in PyTorch. Importing this skips a test file without torch."""

import numpy as np

import lazy
from tests.optional import required
from tests.oracles import assert_close, normal

torch = required("torch")
torch.set_num_threads(1)


def twins(make):
    """`make(nn)` for each library, with the same weights, none of them a special value."""
    torch.manual_seed(0)
    theirs, ours = make(torch.nn), make(lazy.nn)
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def flat(tree):
    return [leaf for leaf in lazy.trees.leaves(tree) if hasattr(leaf, "shape")]


def both(tree, requires_grad=True):
    """Each array of the tree as a tensor of each library."""

    def converted(make):
        def convert(leaf):
            if not isinstance(leaf, np.ndarray):
                return leaf
            return make(leaf, requires_grad=requires_grad and leaf.dtype.kind == "f")

        return lazy.trees.map_leaves(convert, tree)

    return converted(lazy.asarray), converted(torch.tensor)


def assert_all_close(ours, theirs, tolerance=2e-5):
    lazy.realize(ours)
    for mine, reference in zip(flat(ours), flat(theirs), strict=True):
        assert_close(mine, reference.detach().double().numpy(), tolerance)


def aliasing(library, outputs, others):
    """The pairs of an output and a tensor that a write to it would change."""
    home = lazy.Tensor._root if library is lazy else lambda x: x.untyped_storage().data_ptr()
    is_same = (lambda a, b: a is b) if library is lazy else (lambda a, b: a == b)
    assert not any(getattr(each, "_read_only", "") for each in outputs)
    return {
        (n, m)
        for n, output in enumerate(outputs)
        for m, other in enumerate([*others, *outputs[:n]])
        if is_same(home(output), home(other))
    }


def assert_trains_alike(ours, theirs, *args, steps=3, tolerance=5e-5, **options):
    """Compares outputs and all gradients at each step of SGD, then the state, then inference."""
    has_weights, results = isinstance(ours, lazy.nn.Module) and bool(list(ours.parameters())), []
    aliases = {}
    sides = zip((lazy, torch), (ours, theirs), both(args), both(options, False), strict=True)
    for library, module, inputs, named in sides:
        weights, seen = list(module.parameters()) if has_weights else [], []
        leaves = [each for each in (*flat(inputs), *weights) if each.requires_grad]
        optimizer = library.optim.SGD(weights, lr=0.05) if has_weights else None
        for _ in range(steps if has_weights else 1):
            outputs = flat(module(*inputs, **named))
            aliases[library] = aliasing(library, outputs, [*flat(inputs), *weights])
            probed = (each * library.asarray(normal(*each.shape, seed=7)) for each in outputs)
            sum(each.mean() for each in probed if each.requires_grad).backward()
            seen.append([outputs, [each.grad for each in leaves]])
            if library is lazy:
                lazy.realize(seen[-1])
            if optimizer:
                optimizer.step()
            for each in leaves:
                each.grad = None
        if hasattr(module, "state_dict") and module.state_dict():
            seen += [module.state_dict(), module.eval()(*inputs, **named)]
        results.append(seen)
    assert aliases[lazy] <= aliases[torch]
    assert_all_close(*results, tolerance)
