// The float32 circular functions. WGSL promises its own only between -pi and pi, and only to 2^-11.

// The high word of a product.
fn multiply_high(a: u32, b: u32) -> u32 {
  let first = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
  let second = (a & 0xffffu) * (b >> 16u) + (first & 0xffffu);
  return (a >> 16u) * (b >> 16u) + (first >> 16u) + (second >> 16u);
}

// 32 bits of 2 / pi, from a position that is counted from 32 bits before the point.
fn two_over_pi(position: u32) -> u32 {
  var words = array(
    0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu
  );
  let shift = position % 32u;
  return (words[position / 32u] << shift) | ((words[position / 32u + 1u] >> 1u) >> (31u - shift));
}

// `n` modulo 4 and `r` such that `|x| = n pi / 2 + r`, by Payne and Hanek's method: of the exact
// product with 2 / pi, only the 64 bits around the point are computed.
fn quarter_turns(x: f32) -> vec2<f32> {
  if (!is_finite_f32(x)) { return vec2(0.0, nan_f32()); }
  if (abs(x) < 0.78) { return vec2(0.0, abs_f32(x)); }
  let m = significand_f32(x);
  let position = exponent_f32(x) - 120u;
  let middle = two_over_pi(position + 32u);
  let low = m * middle + multiply_high(m, two_over_pi(position + 64u));
  let high = m * two_over_pi(position) + multiply_high(m, middle) + u32(low < m * middle);
  let is_past_half = (high & 0x20000000u) != 0u;
  let flip = select(0u, 0xffffffffu, is_past_half);
  let turns = f32((high ^ flip) & 0x3fffffffu) * 0x1p-30f + f32(low ^ flip) * 0x1p-62f;
  let r = multiply_f32(turns, 1.5707963267948966);
  return vec2(f32(((high >> 30u) + u32(is_past_half)) % 4u), select(r, -r, is_past_half));
}

// `sin(n pi / 2 + r)`, from Taylor series.
fn sine(n: u32, r: f32) -> f32 {
  let z = r * r;
  let series = 1.0 / 6 - z * (1.0 / 120 - z * (1.0 / 5040 - z * (1.0 / 362880)));
  let odd = r - opaque_f32(r * z * series);
  let tail = 1.0 / 24 - z * (1.0 / 720 - z * (1.0 / 40320 - z * (1.0 / 3628800)));
  let size = opaque_f32(select(odd, 1.0 - z * (0.5 - z * tail), (n & 1u) == 1u));
  return select(size, negative_f32(size), (n & 2u) == 2u);
}

fn sin_f32(x: f32) -> f32 {
  let turns = quarter_turns(x);
  return sine(u32(turns.x) + 2u * u32(has_sign_f32(x)), turns.y);
}

fn cos_f32(x: f32) -> f32 {
  let turns = quarter_turns(x);
  return sine(u32(turns.x) + 1u, turns.y);
}

fn tan_f32(x: f32) -> f32 {
  let turns = quarter_turns(x);
  let n = u32(turns.x);
  return divide_f32(sine(n + 2u * u32(has_sign_f32(x)), turns.y), sine(n + 1u, turns.y));
}

// For t from 0 to 1. Past one half, it is pi / 4 plus the arctangent of `(t - 1) / (t + 1)`.
fn arctangent(t: f32) -> f32 {
  let u = select(t, (t - 1.0) / (t + 1.0), t > 0.5);
  let z = u * u;
  let last = 1.0 / 13 - z * (1.0 / 15 - z * (1.0 / 17 - z * (1.0 / 19 - z * (1.0 / 21))));
  let series = 1.0 / 3 - z * (1.0 / 5 - z * (1.0 / 7 - z * (1.0 / 9 - z * (1.0 / 11 - z * last))));
  return add_f32(select(0.0, 0.7853981633974483, t > 0.5), subtract_f32(u, u * z * series));
}

fn atan2_f32(y: f32, x: f32) -> f32 {
  if (!are_ordered_f32(x, y)) { return nan_f32(); }
  let smaller = minimum_f32(abs_f32(x), abs_f32(y));
  let ratio = divide_f32(smaller, maximum_f32(abs_f32(x), abs_f32(y)));
  // It is NaN for two zeros, which lie along the axis, and two infinities, on the diagonal.
  var angle = arctangent(select(ratio, f32(!is_zero_f32(smaller)), is_nan_f32(ratio)));
  let is_steep = size_bits_f32(y) > size_bits_f32(x);
  angle = select(angle, subtract_f32(1.5707963267948966, angle), is_steep);
  return copysign_f32(select(angle, subtract_f32(3.141592653589793, angle), has_sign_f32(x)), y);
}
