"""Builds the nodes of special functions, and knows their derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from lazy.graph import build, dtypes
from lazy.graph.build import cast, where
from lazy.graph.library import SpecialFunction
from lazy.graph.node import Node, apply, literal
from lazy.graph.ops import Op

_ROOT_PI, _ROOT_TAU = math.sqrt(math.pi), math.sqrt(math.tau)
# The offsets and weights of a central difference of the sixth order, and its step.
_STENCIL = {-3: -1 / 60, -2: 3 / 20, -1: -3 / 4, 1: 3 / 4, 2: -3 / 20, 3: 1 / 60}
_STEP = 1 / 128

_exp, _log, _log1p = (partial(apply, op) for op in (Op.EXP, Op.LOG, Op.LOG1P))
_sqrt, _abs, _sin, _cos = (partial(apply, op) for op in (Op.SQRT, Op.ABS, Op.SIN, Op.COS))
_inverse = partial(apply, Op.RECIPROCAL)


@dataclass(frozen=True)
class DifferentiableSpecial(SpecialFunction):
    def gradient(self, g: Node, y: Node, inputs: Sequence[Node], which: int) -> Node:
        slopes = _SLOPES.get(self.function if self.result is None else f"{self.name}{self.result}")
        slope = slopes[which] if slopes and y.dtype in dtypes.FLOATS else None
        if slope is None:
            raise NotImplementedError(
                f"{self.name} of {y.dtype} has no gradient for argument {which + 1}; detach() it"
            )
        if self.has_formula and not self.is_heavy:
            return g * slope(y, *inputs)
        # These formulas cancel. The float64 is weak, so a GPU that lacks it leaves it to the CPU.
        wide = (cast(each, dtypes.weak_float64) for each in (y, *inputs))
        return g * cast(slope(*wide), y.dtype)


def special(name: str, *arguments: Node | float, result: int | None = None) -> Node:
    """SciPy's function of that name, for nodes of one shape and one dtype that it has."""
    function = DifferentiableSpecial(name, result)
    node = apply(Op.SPECIAL, *arguments)
    op = Op.SPECIAL if function.has_formula and node.dtype in dtypes.FLOATS else Op.CALL
    return Node(op, node.inputs, node.shape, node.dtype, function)


def gammaln(x: Node) -> Node:
    return special("gammaln", x)


def times_log(x: Node, y: Node, logarithm: Op = Op.LOG) -> Node:
    """`x log(y)`, which is zero at `x == 0`, with the slope `log(y)` there if that is finite."""
    found = apply(logarithm, y)
    return where(x.equals(0) & y.equals(y) & ~(_abs(found) < math.inf), 0, x * found)


def _erfcx_slope(y: Node, x: Node) -> Node:
    """The plain formula cancels for a large x, where Laplace's continued fraction is short."""
    fraction = x
    for level in range(16, 1, -1):
        fraction = x + _inverse(fraction) * (level / 2)
    return where(x > 5, -y / fraction, x * y * 2 - 2 / _ROOT_PI)


def _normal_density(x: Node) -> Node:
    return _exp(x * x * -0.5) * (1 / _ROOT_TAU)


def _log_ndtr_slope(y: Node, x: Node) -> Node:
    scaled = special("erfcx", _abs(x) * math.sqrt(0.5))
    return where(x < 0, _inverse(scaled) * (2 / _ROOT_TAU), _exp(x * x * -0.5 - y) / _ROOT_TAU)


def _rgamma_slope(y: Node, x: Node) -> Node:
    """By reflection on the left, since it is smooth at the poles of the digamma function."""
    whole = apply(Op.ROUND, x)
    angle, sign = (x - whole) * math.pi, 1 - apply(Op.REMAINDER, whole, 2) * 2
    reflected = special("gamma", 1 - x) * _cos(angle) * sign - y * special("digamma", 1 - x)
    return where(x < 0.5, reflected, -y * special("digamma", x))


def _over_x(y: Node, x: Node, sign: int, scale: Node | float = 1) -> Node:
    """J1 or I1 over x. Near zero the quotient's derivatives cancel, so a series stands in."""
    z = x * x * (sign / 4)
    series = (z * (z * (z * (1 / 144) + 1 / 12) + 1 / 2) + 1) * 0.5
    return where(_abs(x) < 0.03, series * scale, y / x)


def _scaling_slope(y: Node, x: Node) -> Node:
    return where(x < 0, y, where(x > 0, -y, 0))


def _gamma_density(a: Node, x: Node) -> Node:
    return where(x.equals(math.inf), 0, _exp(times_log(a - 1, x) - x - gammaln(a)))


def _beta_density(a: Node, b: Node, x: Node) -> Node:
    return _exp(times_log(a - 1, x) + times_log(b - 1, -x, Op.LOG1P) - special("betaln", a, b))


def _student_density(df: Node, t: Node) -> Node:
    logarithm = _log1p(t * t / df) * (df + 1) * -0.5 - special("betaln", df * 0.5, 0.5)
    return _exp(logarithm) / _sqrt(df)


def _by_shape(name: str, which: int, y: Node, *arguments: Node) -> Node:
    """A probability's derivative by a shape parameter, which has no closed form.

    Its logarithm is smooth even far out in a tail, so a few differences give about ten digits.
    """
    shape, stack = arguments[which], (len(_STENCIL), *y.shape)
    step = build.detach(apply(Op.MINIMUM, shape, _sqrt(shape))) * _STEP

    def column(numbers: Sequence[float]) -> Node:
        pieces = [literal(each, (1,) * len(stack), y.dtype) for each in numbers]
        return build.broadcast(build.concat(pieces, 0), stack)

    moved = [build.broadcast(each, stack) for each in arguments]
    moved[which] = moved[which] + build.broadcast(step, stack) * column([*_STENCIL])
    found = special(name, *moved)
    logs = _log(where(found < 1e-320, 1e-320, found)) * column([*_STENCIL.values()])
    return y * build.reshape(build.reduce(Op.ADD, logs, [0]), y.shape) / step


Slopes = tuple[Callable[..., Node] | None, ...]


def _distribution(
    name: str, inverse: str, density: Callable[..., Node], shapes: int, sign: int = 1
) -> dict[str, Slopes]:
    """The slopes of a tail's probability, and those that they imply for its inverse."""

    def by_probability(x: Node, *arguments: Node) -> Node:
        return _inverse(density(*arguments[:-1], x)) * sign

    def implied(which: int, x: Node, *arguments: Node) -> Node:
        slope = -_by_shape(name, which, arguments[-1], *arguments[:-1], x)
        is_fixed = arguments[-1].equals(0) | arguments[-1].equals(1) | slope.equals(0)
        return where(is_fixed, 0, slope * by_probability(x, *arguments))

    by_shapes = [partial(_by_shape, name, which) for which in range(shapes)]
    return {
        name: (*by_shapes, lambda y, *arguments: density(*arguments) * sign),
        inverse: (*(partial(implied, which) for which in range(shapes)), by_probability),
    }


def _by_neighbours(name: str, lower: int, higher: int, scaling: int = 0) -> dict[str, Slopes]:
    """A Bessel function's slope is half a signed sum of those of the neighbouring orders."""

    def slope(y: Node, order: Node, x: Node) -> Node:
        found = special(name, order - 1, x) * lower + special(name, order + 1, x) * higher
        return found * 0.5 + _scaling_slope(y, x) * scaling

    return {name: (None, slope)}


def _psi_less(a: Node, b: Node) -> Node:
    return special("digamma", a) - special("digamma", b)


def _elliptic_root(phi: Node, m: Node) -> Node:
    return _sqrt(1 - m * _sin(phi) * _sin(phi))


def _ellipkinc_by_m(y: Node, phi: Node, m: Node) -> Node:
    boundary = _sin(phi) * _cos(phi) / _elliptic_root(phi, m)
    general = ((special("ellipeinc", phi, m) / m - boundary) / (1 - m) - y / m) * 0.5
    return where(m.equals(0), (phi - _sin(phi) * _cos(phi)) * 0.25, general)


def _ellipeinc_by_m(y: Node, phi: Node, m: Node) -> Node:
    general = (y - special("ellipkinc", phi, m)) / m * 0.5
    return where(m.equals(0), (phi - _sin(phi) * _cos(phi)) * -0.25, general)


def _jacobi(first: int, second: int, u: Node, m: Node) -> Node:
    return special("ellipj", u, m, result=first) * special("ellipj", u, m, result=second)


def _owens_t_by_h(y: Node, h: Node, a: Node) -> Node:
    return _normal_density(h) * apply(Op.ERF, a * h * math.sqrt(0.5)) * -0.5


# By name, and the result's position if it has several: the derivative by each argument, from the
# result and the arguments. None is for one that has no formula.
_SLOPES: dict[str, Slopes] = {
    "erfc": (lambda y, x: _exp(-x * x) * (-2 / _ROOT_PI),),
    "erfi": (lambda y, x: _exp(x * x) * (2 / _ROOT_PI),),
    "erfcx": (_erfcx_slope,),
    "erfinv": (lambda y, x: _exp(y * y) * (_ROOT_PI / 2),),
    "erfcinv": (lambda y, x: _exp(y * y) * (-_ROOT_PI / 2),),
    "dawsn": (lambda y, x: 1 - x * y * 2,),
    "ndtr": (lambda y, x: _normal_density(x),),
    "log_ndtr": (_log_ndtr_slope,),
    "ndtri": (lambda y, p: _exp(y * y * 0.5) * _ROOT_TAU,),
    "ndtri_exp": (lambda y, log_p: _inverse(_log_ndtr_slope(log_p, y)),),
    "owens_t": (
        _owens_t_by_h,
        lambda y, h, a: _exp(h * h * (a * a + 1) * -0.5) / (a * a + 1) / math.tau,
    ),
    "gamma": (lambda y, x: y * special("digamma", x),),
    "rgamma": (_rgamma_slope,),
    "gammaln": (lambda y, x: special("digamma", x),),
    "digamma": (lambda y, x: special("trigamma", x),),
    "trigamma": (lambda y, x: special("zeta", 3, x) * -2,),
    "zeta": (None, lambda y, s, q: -s * special("zeta", s + 1, q)),
    "poch": (
        lambda y, z, m: y * _psi_less(z + m, z),
        lambda y, z, m: y * special("digamma", z + m),
    ),
    "binom": (
        lambda y, n, k: y * _psi_less(n + 1, n - k + 1),
        lambda y, n, k: y * _psi_less(n - k + 1, k + 1),
    ),
    "beta": (lambda y, a, b: y * _psi_less(a, a + b), lambda y, a, b: y * _psi_less(b, a + b)),
    "betaln": (lambda y, a, b: _psi_less(a, a + b), lambda y, a, b: _psi_less(b, a + b)),
    **_distribution("gammainc", "gammaincinv", _gamma_density, 1),
    **_distribution("gammaincc", "gammainccinv", _gamma_density, 1, -1),
    **_distribution("betainc", "betaincinv", _beta_density, 2),
    **_distribution("betaincc", "betainccinv", _beta_density, 2, -1),
    **_distribution("stdtr", "stdtrit", _student_density, 1),
    "j0": (lambda y, x: -special("j1", x),),
    "j1": (lambda y, x: special("j0", x) - _over_x(y, x, -1),),
    "y0": (lambda y, x: -special("y1", x),),
    "y1": (lambda y, x: special("y0", x) - y / x,),
    "i0": (lambda y, x: special("i1", x),),
    "i1": (lambda y, x: special("i0", x) - _over_x(y, x, 1),),
    "i0e": (lambda y, x: special("i1e", x) + _scaling_slope(y, x),),
    "i1e": (
        lambda y, x: special("i0e", x) - _over_x(y, x, 1, _exp(-_abs(x))) + _scaling_slope(y, x),
    ),
    "k0": (lambda y, x: -special("k1", x),),
    "k1": (lambda y, x: -special("k0", x) - y / x,),
    "k0e": (lambda y, x: y - special("k1e", x),),
    "k1e": (lambda y, x: y - special("k0e", x) - y / x,),
    **_by_neighbours("jv", 1, -1),
    **_by_neighbours("yv", 1, -1),
    **_by_neighbours("iv", 1, 1),
    **_by_neighbours("kv", -1, -1),
    **_by_neighbours("ive", 1, 1, 1),
    **_by_neighbours("kve", -1, -1, -1),
    "airy0": (lambda y, x: special("airy", x, result=1),),
    "airy1": (lambda y, x: special("airy", x, result=0) * x,),
    "airy2": (lambda y, x: special("airy", x, result=3),),
    "airy3": (lambda y, x: special("airy", x, result=2) * x,),
    "ellipk": (lambda y, m: special("hyp2f1", 1.5, 1.5, 2, m) * (math.pi / 8),),
    "ellipe": (lambda y, m: special("hyp2f1", 0.5, 1.5, 2, m) * (-math.pi / 8),),
    "ellipkinc": (lambda y, phi, m: _inverse(_elliptic_root(phi, m)), _ellipkinc_by_m),
    "ellipeinc": (lambda y, phi, m: _elliptic_root(phi, m), _ellipeinc_by_m),
    "ellipj0": (lambda y, u, m: _jacobi(1, 2, u, m), None),
    "ellipj1": (lambda y, u, m: -_jacobi(0, 2, u, m), None),
    "ellipj2": (lambda y, u, m: -_jacobi(0, 1, u, m) * m, None),
    "ellipj3": (lambda y, u, m: special("ellipj", u, m, result=2), None),
    "hyp0f1": (None, lambda y, b, x: special("hyp0f1", b + 1, x) / b),
    "hyp1f1": (None, None, lambda y, a, b, x: special("hyp1f1", a + 1, b + 1, x) * a / b),
    "hyperu": (None, None, lambda y, a, b, x: -special("hyperu", a + 1, b + 1, x) * a),
    "hyp2f1": (
        *(None, None, None),
        lambda y, a, b, c, x: special("hyp2f1", a + 1, b + 1, c + 1, x) * a * b / c,
    ),
    "exp1": (lambda y, x: -_exp(-x) / x,),
    "expi": (lambda y, x: _exp(x) / x,),
    "spence": (lambda y, x: where(x.equals(1), -1, _log(x) / (1 - x)),),
    "sici0": (lambda y, x: where(x.equals(0), 1, _sin(x) / x),),
    "sici1": (lambda y, x: _cos(x) / x,),
    "fresnel0": (lambda y, x: _sin(x * x * (math.pi / 2)),),
    "fresnel1": (lambda y, x: _cos(x * x * (math.pi / 2)),),
}
