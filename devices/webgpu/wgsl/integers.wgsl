// Arithmetic on an integer type $T of $BITS bits, with NumPy's answers at the edges.

fn add_$T(a: $T, b: $T) -> $T { return a + b; }
fn subtract_$T(a: $T, b: $T) -> $T { return a - b; }
fn multiply_$T(a: $T, b: $T) -> $T { return a * b; }
fn negative_$T(x: $T) -> $T { return $T(0) - x; }
fn abs_$T(x: $T) -> $T { return select(x, negative_$T(x), x < $T(0)); }
fn maximum_$T(a: $T, b: $T) -> $T { return max(a, b); }
fn minimum_$T(a: $T, b: $T) -> $T { return min(a, b); }

fn less_$T(a: $T, b: $T) -> bool { return a < b; }
fn less_equal_$T(a: $T, b: $T) -> bool { return a <= b; }
fn equal_$T(a: $T, b: $T) -> bool { return a == b; }
fn is_zero_$T(x: $T) -> bool { return x == $T(0); }

fn invert_$T(x: $T) -> $T { return ~x; }
fn and_$T(a: $T, b: $T) -> $T { return a & b; }
fn or_$T(a: $T, b: $T) -> $T { return a | b; }
fn xor_$T(a: $T, b: $T) -> $T { return a ^ b; }

// WGSL takes a distance modulo the width, where NumPy shifts every bit out.
fn left_shift_$T(x: $T, distance: $T) -> $T {
  return select($T(0), x << u32($U(distance) % $U($BITS)), $U(distance) < $U($BITS));
}

fn right_shift_$T(x: $T, distance: $T) -> $T {
  let moved = x >> u32(min($U(distance), $U($BITS - 1u)));
  return select(moved >> 1u, moved, $U(distance) < $U($BITS));
}

// WGSL defines the least integer over -1 as itself, which is NumPy's answer too.
fn floor_divide_$T(a: $T, b: $T) -> $T {
  let quotient = a / b;
  let overshoots = (quotient * b != a) & ((a ^ b) < $T(0));
  return select(quotient - $T(overshoots), $T(0), b == $T(0));
}

fn remainder_$T(a: $T, b: $T) -> $T {
  return select(a - floor_divide_$T(a, b) * b, $T(0), b == $T(0));
}

fn power_$T(base: $T, exponent: $T) -> $T {
  let inverts = exponent < $T(0);
  var result = $T(1);
  var square = base;
  for (var bits = select(exponent, exponent & $T(1), inverts); bits != $T(0); bits >>= 1u) {
    result *= select($T(1), square, (bits & $T(1)) == $T(1));
    square *= square;
  }
  return select(result, $T(0), inverts & (abs_$T(base) != $T(1)));
}
