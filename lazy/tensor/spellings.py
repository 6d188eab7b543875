"""PyTorch's spellings, each with what to write here. Errors and docs/pytorch.md quote them.

All are code that a test runs: `x` and `y` are tensors, `m` is a matrix, `d` and `e` are axes, `n`
is a count, `v` a number, `i` a tensor of indices and `array` a NumPy array.
"""

# These exist here with NumPy's meaning, which the second column gives.
DIFFERENT = (
    ("x.transpose(d, e)", "orders all the axes, so `m.transpose(0, 1)` is `m`", "x.swapaxes(d, e)"),
    ("x.max(d)[0]", "`max` gives the values alone, so `[0]` is their first row", "x.max(d)"),
    ("x.min(d)[1]", "`min` gives no indices", "x.argmin(d)"),
    (
        "torch.split(x, n, d)",
        "`n` is the number of pieces, and not their length",
        "lazy.split(x, range(n, x.shape[d], n), d)",
    ),
    ("x.var(d)", "divides by the count, and not by one less", "x.var(d, ddof=1)"),
    ("x.std(d)", "divides by the count, and not by one less", "x.std(d, ddof=1)"),
    ("x.size(d)", "`size` is the number of elements, an `int`", "x.shape[d]"),
    ("m.repeat(n, 1)", "repeats each element `n` times along axis 1", "lazy.tile(m, (n, 1))"),
    ("x.sort(d)", "sorts in place, and gives `None`", "lazy.sort(x, d), x.argsort(d)"),
    ("x.nonzero()", "gives one array for each axis", "lazy.argwhere(x)"),
    ("torch.equal(x, y)", "compares element by element", "lazy.array_equal(x, y)"),
    ("torch.median(x)", "averages the middle two", "lazy.quantile(x, 0.5, method='lower')"),
)

# An error quotes only the last argument of these.
KEYWORDS = (
    ("x.sum(dim=d)", "x.sum(axis=d)"),
    ("x.sum(d, keepdim=True)", "x.sum(d, keepdims=True)"),
    ("torch.roll(x, n, dims=d)", "lazy.roll(x, n, axis=d)"),
    ("torch.roll(x, shifts=n)", "lazy.roll(x, shift=n)"),
    ("x.var(d, unbiased=True)", "x.var(d, ddof=1)"),
    ("torch.tril(m, diagonal=1)", "lazy.tril(m, k=1)"),
    ("torch.zeros(size=(2, 3))", "lazy.zeros(shape=(2, 3))"),
)

SHAPES = (
    ("x.dim()", "x.ndim"),
    ("x.numel()", "x.size"),
    ("x.view(n, -1)", "x.reshape(n, -1)"),
    ("x.view_as(y)", "x.reshape(y.shape)"),
    ("x.reshape_as(y)", "x.reshape(y.shape)"),
    ("x.flatten(1)", "x.reshape(len(x), -1)"),
    ("x.unflatten(-1, (n, -1))", "x.reshape(*x.shape[:-1], n, -1)"),
    ("x.contiguous()", "x"),
    ("x.permute(2, 0, 1)", "x.transpose(2, 0, 1)"),
    ("x.movedim(d, e)", "lazy.moveaxis(x, d, e)"),
    ("m.t()", "m.T"),
    ("x.unsqueeze(d)", "lazy.expand_dims(x, d)"),
    ("x.expand(n, *x.shape)", "lazy.broadcast_to(x, (n, *x.shape))"),
    ("m.expand_as(x)", "lazy.broadcast_to(m, x.shape)"),
    ("x.repeat_interleave(n, d)", "x.repeat(n, d)"),
    ("x.tile((n, 1))", "lazy.tile(x, (n, 1))"),
    ("x.flip(d)", "lazy.flip(x, d)"),
    ("x.roll(n, d)", "lazy.roll(x, n, d)"),
    ("torch.cat([x, y], d)", "lazy.concat([x, y], d)"),
    ("x.chunk(n, d)", "lazy.split(x, n, d)"),
    ("x.split(n, d)", "lazy.split(x, range(n, x.shape[d], n), d)"),
    ("x.unbind(d)", "lazy.unstack(x, axis=d)"),
)

PICKING = (
    ("x.gather(d, i)", "lazy.take_along_axis(x, i, d)"),
    ("x.index_select(d, i.ravel())", "x.take(i.ravel(), d)"),
    ("x.narrow(0, 1, n)", "x[1 : 1 + n]"),
    ("x.masked_select(y > 0)", "x[y > 0]"),
    ("x.masked_fill(y > 0, v)", "lazy.where(y > 0, v, x)"),
    ("x.where(y > 0, y)", "lazy.where(y > 0, x, y)"),
    ("x.max(d).values", "x.max(d)"),
    ("x.max(d).indices", "x.argmax(d)"),
)

ARITHMETIC = (
    ("x.add(y)", "x + y"),
    ("x.sub(y)", "x - y"),
    ("x.mul(y)", "x * y"),
    ("x.div(y)", "x / y"),
    ("x.pow(n)", "x**n"),
    ("x.neg()", "-x"),
    ("x.rsqrt()", "1 / lazy.sqrt(x)"),
    ("x.eq(y)", "x == y"),
    ("x.ne(y)", "x != y"),
    ("x.lt(y)", "x < y"),
    ("x.le(y)", "x <= y"),
    ("x.gt(y)", "x > y"),
    ("x.ge(y)", "x >= y"),
    ("x.clamp(0, v)", "x.clip(0, v)"),
    ("x.clamp_min(v)", "x.clip(min=v)"),
    ("x.matmul(y.mT)", "x @ y.mT"),
    ("x.bmm(y.mT)", "x @ y.mT"),
    ("m.mm(m.T)", "m @ m.T"),
    ("x.amax(d)", "x.max(d)"),
    ("x.amin(d)", "x.min(d)"),
    ("x.norm(dim=d)", "lazy.linalg.vector_norm(x, axis=d)"),
    ("x.logsumexp(d)", "lazy.logsumexp(x, d)"),
    ("x.softmax(d)", "lazy.nn.functional.softmax(x, d)"),
    ("x.log_softmax(d)", "lazy.nn.functional.log_softmax(x, d)"),
    ("x.relu()", "lazy.nn.functional.relu(x)"),
)

# Methods there, and functions of the same name here.
FUNCTIONS = (
    *("abs", "ceil", "cos", "erf", "exp", "expm1", "floor", "isfinite", "isinf", "isnan", "log"),
    *("log1p", "log2", "logical_not", "nan_to_num", "reciprocal", "sigmoid", "sign", "sin", "sqrt"),
    *("square", "tanh", "tril", "triu", "unique"),
)

WRITES = (
    ("x.add_(y)", "x += y"),
    ("x.sub_(y)", "x -= y"),
    ("x.mul_(y)", "x *= y"),
    ("x.div_(y)", "x /= y"),
    ("x.copy_(y)", "x[...] = y"),
    ("x.fill_(v)", "x.fill(v)"),
    ("x.zero_()", "x.fill(0)"),
    ("x.clamp_(0, v)", "x[...] = x.clip(0, v)"),
    ("x.masked_fill_(y > 0, v)", "x[y > 0] = v"),
    ("x.scatter_(d, i, v)", "lazy.put_along_axis(x, i, v, d)"),
    ("x.normal_()", "x[...] = lazy.random.normal(x.shape)"),
    ("x.uniform_()", "x[...] = lazy.random.uniform(x.shape)"),
)

DTYPES_AND_DEVICES = (
    ("x.to(torch.float16)", "x.astype(lazy.float16)"),
    ("x.type(torch.float16)", "x.astype(lazy.float16)"),
    ("x.type_as(i)", "x.astype(i.dtype)"),
    ("i.float()", "i.astype(lazy.float32)"),
    ("x.double()", "x.astype(lazy.float64)"),
    ("x.half()", "x.astype(lazy.float16)"),
    ("x.bfloat16()", "x.astype(lazy.bfloat16)"),
    ("x.long()", "x.astype(lazy.int64)"),
    ("x.int()", "x.astype(lazy.int32)"),
    ("x.bool()", "x.astype(lazy.bool)"),
    ("torch.float", "lazy.float32"),
    ("torch.double", "lazy.float64"),
    ("torch.half", "lazy.float16"),
    ("torch.long", "lazy.int64"),
    ("torch.int", "lazy.int32"),
    ("x.is_floating_point()", "lazy.isdtype(x.dtype, 'real floating')"),
    ("x.element_size()", "x.itemsize"),
    ("x.cpu()", "x.to('cpu')"),
    ("x.cuda()", "x.to('cuda')"),
    ("x.is_cuda", "x.device == 'cuda'"),
    ("torch.device('cuda')", "'cuda'"),
    ("torch.cuda.is_available()", "'cuda' in lazy.available_devices()"),
)

MAKING = (
    ("torch.tensor(array)", "lazy.asarray(array)"),
    ("torch.as_tensor(array)", "lazy.asarray(array)"),
    ("torch.from_numpy(array)", "lazy.asarray(array)"),
    ("torch.is_tensor(x)", "isinstance(x, lazy.Tensor)"),
    ("x.clone()", "x.copy()"),
    ("torch.zeros(2, 3)", "lazy.zeros((2, 3))"),
    ("torch.ones(2, 3)", "lazy.ones((2, 3))"),
    ("x.new_zeros(n)", "lazy.zeros(n, x.dtype)"),
    ("x.new_ones(n)", "lazy.ones(n, x.dtype)"),
    ("x.new_full((n,), v)", "lazy.full(n, v, x.dtype)"),
    ("torch.manual_seed(0)", "lazy.random.seed(0)"),
    ("torch.randn(2, 3)", "lazy.random.normal((2, 3))"),
    ("torch.rand(2, 3)", "lazy.random.uniform((2, 3))"),
    ("torch.randn_like(x)", "lazy.random.normal(x.shape, dtype=x.dtype)"),
    ("torch.rand_like(x)", "lazy.random.uniform(x.shape, dtype=x.dtype)"),
    ("torch.randint(0, n, (2, 3))", "lazy.random.integers(0, n, (2, 3))"),
    ("torch.randperm(n)", "lazy.random.permutation(n)"),
    ("torch.multinomial(m, 1)", "lazy.random.categorical(lazy.log(m))[:, None]"),
)

GRADIENTS = (
    ("(x * y).grad_fn is not None", "(x * y).requires_grad"),
    ("torch.autograd.grad((x * x).sum(), x)[0]", "lazy.grad(lambda x: (x * x).sum())(x)"),
    ("torch.inference_mode()", "lazy.no_grad()"),
)

TOPICS = {
    "Keywords": KEYWORDS,
    "Shapes": SHAPES,
    "Picking elements": PICKING,
    "Arithmetic": ARITHMETIC,
    "Writing in place": WRITES,
    "Dtypes and devices": DTYPES_AND_DEVICES,
    "Making tensors": MAKING,
    "Gradients": GRADIENTS,
}
