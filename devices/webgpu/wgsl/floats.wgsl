// Arithmetic on a float type $F, whose bits are a $U, as IEEE 754 and NumPy define it.
//
// A WGSL compiler may assume that nothing is NaN or infinite, and may regroup and contract. So
// tests look at bits, and each result is mixed with a zero that is only known at launch.

fn opaque_$F(x: $F) -> $F { return bitcast<$F>(bitcast<$U>(x) | $U(launch.zero)); }

// Unlike any other value in the compiler's eyes, so that `x - x` and `x / x` are computed.
fn distinct_$F(x: $F) -> $F { return bitcast<$F>(bitcast<$U>(x) | $U(launch.other_zero)); }

fn from_bits_$F(bits: $U) -> $F { return bitcast<$F>(bits | $U(launch.zero)); }
fn nan_$F() -> $F { return from_bits_$F(~$SIGN); }
fn infinity_$F() -> $F { return from_bits_$F($INFINITY); }

fn size_bits_$F(x: $F) -> $U { return bitcast<$U>(x) & ~$SIGN; }
fn has_sign_$F(x: $F) -> bool { return bitcast<$U>(x) >= $SIGN; }
fn is_zero_$F(x: $F) -> bool { return size_bits_$F(x) == $U(0); }
fn is_nan_$F(x: $F) -> bool { return size_bits_$F(x) > $INFINITY; }
fn is_finite_$F(x: $F) -> bool { return size_bits_$F(x) < $INFINITY; }
fn are_ordered_$F(a: $F, b: $F) -> bool { return !(is_nan_$F(a) | is_nan_$F(b)); }

fn less_$F(a: $F, b: $F) -> bool { return (a < b) & are_ordered_$F(a, b); }
fn less_equal_$F(a: $F, b: $F) -> bool { return (a <= b) & are_ordered_$F(a, b); }
fn equal_$F(a: $F, b: $F) -> bool { return (a == b) & are_ordered_$F(a, b); }
fn maximum_$F(a: $F, b: $F) -> $F { return select(b, a, is_nan_$F(a) | less_$F(b, a)); }
fn minimum_$F(a: $F, b: $F) -> $F { return select(b, a, is_nan_$F(a) | less_$F(a, b)); }

fn negative_$F(x: $F) -> $F { return bitcast<$F>(bitcast<$U>(x) ^ $SIGN); }
fn abs_$F(x: $F) -> $F { return bitcast<$F>(size_bits_$F(x)); }
fn copysign_$F(x: $F, model: $F) -> $F {
  return bitcast<$F>(size_bits_$F(x) | (bitcast<$U>(model) & $SIGN));
}

fn add_$F(a: $F, b: $F) -> $F { return opaque_$F(a + b); }
fn subtract_$F(a: $F, b: $F) -> $F { return opaque_$F(a - distinct_$F(b)); }
fn multiply_$F(a: $F, b: $F) -> $F { return opaque_$F(a * b); }
fn divide_$F(a: $F, b: $F) -> $F { return opaque_$F(a / distinct_$F(b)); }
fn reciprocal_$F(x: $F) -> $F { return divide_$F(opaque_$F(1.0), x); }
fn sqrt_$F(x: $F) -> $F { return opaque_$F(sqrt(x)); }
fn floor_$F(x: $F) -> $F { return opaque_$F(floor(x)); }
// Not `round`, which Mesa gets wrong for float64 on some CPUs.
fn round_$F(x: $F) -> $F {
  let below = floor_$F(abs(x));
  let excess = abs(x) - below;
  let rises = excess > 0.5 || (excess == 0.5 && floor_$F(below * 0.5) * 2.0 != below);
  return copysign_$F(select(below, below + 1.0, rises), x);
}

// The size of a finite x is `significand(x) * 2^(exponent(x) - bias - $FRACTION)`.
fn exponent_$F(x: $F) -> u32 { return max(u32(size_bits_$F(x) >> $FRACTION), 1u); }
fn significand_$F(x: $F) -> $U { return size_bits_$F(x) - ($U(exponent_$F(x) - 1u) << $FRACTION); }

// C's exact remainder, by long division. WGSL's `%` rounds, and is useless for large quotients.
fn fmod_$F(a: $F, b: $F) -> $F {
  if (!is_finite_$F(a) | is_nan_$F(b) | is_zero_$F(b)) { return nan_$F(); }
  if (size_bits_$F(a) < size_bits_$F(b)) { return a; }
  let divisor = significand_$F(b);
  var rest = significand_$F(a) % divisor;
  // Four digits a turn, as a thread's turns are limited. A digit is as wide as the exponent field.
  let digit = i32($BITS - $FRACTION - 1u);
  for (var gap = i32(exponent_$F(a) - exponent_$F(b)); gap > 0; gap -= 4 * digit) {
    rest = (rest << u32(min(gap, digit))) % divisor;
    rest = (rest << u32(clamp(gap - digit, 0, digit))) % divisor;
    rest = (rest << u32(clamp(gap - 2 * digit, 0, digit))) % divisor;
    rest = (rest << u32(clamp(gap - 3 * digit, 0, digit))) % divisor;
  }
  let fraction = multiply_$F($F(rest), $EPSILON);
  return copysign_$F(multiply_$F(fraction, bitcast<$F>($U(exponent_$F(b)) << $FRACTION)), a);
}

fn overshoots_$F(rest: $F, divisor: $F) -> bool {
  return !is_zero_$F(rest) & (has_sign_$F(rest) != has_sign_$F(divisor));
}

fn remainder_$F(a: $F, b: $F) -> $F {
  let rest = fmod_$F(a, b);
  return select(copysign_$F(rest, b), add_$F(rest, b), overshoots_$F(rest, b));
}

// Python's: the quotient is derived from the exact remainder, so the two agree.
fn floor_divide_$F(a: $F, b: $F) -> $F {
  let rest = fmod_$F(a, b);
  var nearly = divide_$F(subtract_$F(a, rest), b);
  nearly = select(nearly, subtract_$F(nearly, 1.0), overshoots_$F(rest, b));
  var whole = floor_$F(nearly);
  whole = select(whole, add_$F(whole, 1.0), less_$F(0.5, subtract_$F(nearly, whole)));
  let ratio = divide_$F(a, b);
  return select(copysign_$F(whole, ratio), ratio, is_zero_$F(b));
}
