// The float32 exponentials and logarithms, and the functions built on them.
//
// WGSL's own may be wrong by 2^-21 near a zero, and promise nothing for infinities. These rest on
// Taylor series over a reduced range.

// log(2) as a part whose multiples by an exponent are exact, and the rest.
fn ln2() -> vec2<f32> { return vec2(0.693145751953125, 1.4286068203094173e-6); }

fn two_to(n: i32) -> f32 { return bitcast<f32>(u32(n + 127) << 23u); }

// `n` and `p` such that `exp(x + small) = 2^n (1 + p)`.
fn exp_parts(x: f32, small: f32) -> vec2<f32> {
  let n = round_f32(x * 1.4426950408889634);
  let r = opaque_f32(x - n * ln2().x) + (small - n * ln2().y);
  let tail = 1.0 / 24 + r * (1.0 / 120 + r * (1.0 / 720 + r * (1.0 / 5040 + r * (1.0 / 40320))));
  return vec2(n, add_f32(r, opaque_f32(r * r * (0.5 + r * (1.0 / 6 + r * tail)))));
}

fn exp_of_sum(x: f32, small: f32) -> f32 {
  let parts = exp_parts(clamp(x, -110.0, 90.0), small);
  // Two factors, as one could not reach the subnormals or infinity.
  let n = i32(parts.x);
  let halfway = multiply_f32(add_f32(1.0, parts.y), two_to(n >> 1u));
  return select(multiply_f32(halfway, two_to(n - (n >> 1u))), x, is_nan_f32(x));
}

fn exp_f32(x: f32) -> f32 { return exp_of_sum(x, 0.0); }

fn expm1_f32(x: f32) -> f32 {
  if (!less_f32(x, 20.0)) { return exp_f32(x); }
  let parts = exp_parts(max(x, -20.0), 0.0);
  let scale = two_to(i32(parts.x));
  return copysign_f32(add_f32(scale * parts.y, subtract_f32(scale, 1.0)), x);
}

fn tanh_f32(x: f32) -> f32 {
  let m = expm1_f32(2.0 * abs_f32(x));
  return copysign_f32(select(divide_f32(m, m + 2.0), 1.0, less_f32(9.0, abs_f32(x))), x);
}

fn sigmoid_f32(x: f32) -> f32 {
  let small = exp_f32(negative_f32(abs_f32(x)));
  return divide_f32(select(1.0, small, has_sign_f32(x)), 1.0 + small);
}

// The Taylor series below one, and formula 7.1.26 of Abramowitz and Stegun above.
fn erf_f32(x: f32) -> f32 {
  let z = x * x;
  if (less_f32(z, 1.0)) {
    let last = 1.0 / 75600 - z * (1.0 / 685440 - z * (1.0 / 6894720 - z * (1.0 / 76204800)));
    let middle = 1.0 / 42 - z * (1.0 / 216 - z * (1.0 / 1320 - z * (1.0 / 9360 - z * last)));
    let series = z * (1.0 / 3 - z * (0.1 - z * middle));
    return add_f32(x, x * (0.12837916709551257 - 1.1283791670955126 * series));
  }
  let t = 1.0 / (1.0 + 0.3275911 * min(abs(x), 10.0));
  let tail = 1.421413741 + t * (-1.453152027 + t * 1.061405429);
  let complement = t * (0.254829592 + t * (-0.284496736 + t * tail)) * exp_f32(-z);
  return copysign_f32(subtract_f32(1.0, complement), x);
}

// `e` and `f` such that a positive, finite `x = 2^e (1 + f)`, with `1 + f` as near one as can be.
fn log_parts(x: f32) -> vec2<f32> {
  let given = bitcast<i32>(x);
  // A subnormal is its bits times 2^-149.
  let bits = select(given, bitcast<i32>(f32(given)) - (149 << 23u), given < 0x800000);
  // Counting from the bits of sqrt(1/2) moves the step between exponents there.
  let e = (bits - 0x3f3504f3) >> 23u;
  return vec2(f32(e), subtract_f32(bitcast<f32>(bits - (e << 23u)), 1.0));
}

// `atanh(s) / s - 1`, for `z = s^2`.
fn atanh_excess(z: f32) -> f32 {
  return z * (1.0 / 3 + z * (1.0 / 5 + z * (1.0 / 7 + z * (1.0 / 9 + z * (1.0 / 11)))));
}

// `log(1 + f) = 2 atanh(s)` for `s = f / (2 + f)`, arranged so that the exact `f` leads.
fn log1p_near_zero(f: f32) -> f32 {
  let s = f / (2.0 + f);
  return subtract_f32(f, s * (f - 2.0 * atanh_excess(s * s)));
}

// The logarithm of x, given what it would be if x were positive and finite.
fn log_or_special(x: f32, usual: f32) -> f32 {
  let of_positive = select(x, opaque_f32(usual), is_finite_f32(x));
  let of_nonzero = select(of_positive, nan_f32(), has_sign_f32(x));
  return select(of_nonzero, negative_f32(infinity_f32()), is_zero_f32(x));
}

fn log_f32(x: f32) -> f32 {
  let parts = log_parts(x);
  let small = add_f32(log1p_near_zero(parts.y), parts.x * ln2().y);
  return log_or_special(x, parts.x * ln2().x + small);
}

fn log2_f32(x: f32) -> f32 {
  let parts = log_parts(x);
  return log_or_special(x, parts.x + log1p_near_zero(parts.y) * 1.4426950408889634);
}

fn log1p_f32(x: f32) -> f32 {
  let sum = exact_sum(1.0, x);
  let corrected = log_or_special(sum.x, log_f32(sum.x) + sum.y / sum.x);
  return select(corrected, x, less_f32(abs_f32(x), 0x1p-24f));
}

// The rounded sum, and what the rounding lost.
fn exact_sum(a: f32, b: f32) -> vec2<f32> {
  let sum = add_f32(a, b);
  let b_kept = subtract_f32(sum, a);
  return vec2(sum, add_f32(subtract_f32(a, subtract_f32(sum, b_kept)), subtract_f32(b, b_kept)));
}

// Likewise, from halves whose products are exact. WGSL's `fma` need not be fused.
fn exact_product(a: f32, b: f32) -> vec2<f32> {
  let product = multiply_f32(a, b);
  let high = bitcast<vec2<f32>>(bitcast<vec2<u32>>(vec2(a, b)) & vec2(0xfffff000u));
  let low = vec2(subtract_f32(a, high.x), subtract_f32(b, high.y));
  let leading = subtract_f32(high.x * high.y, product);
  let crossed = add_f32(add_f32(leading, high.x * low.y), low.x * high.y);
  return vec2(product, add_f32(crossed, low.x * low.y));
}

// The logarithm of a positive, finite x as a sum of two floats.
fn log_as_pair(x: f32) -> vec2<f32> {
  let parts = log_parts(x);
  let divisor = exact_sum(2.0, parts.y);
  let s = divide_f32(parts.y, divisor.x);
  let back = exact_product(s, divisor.x);
  let s_low = (subtract_f32(subtract_f32(parts.y, back.x), back.y) - s * divisor.y) / divisor.x;
  let leading = exact_sum(parts.x * ln2().x, 2.0 * s);
  let small = 2.0 * (s_low * (1.0 + s * s) + s * atanh_excess(s * s));
  return exact_sum(leading.x, opaque_f32(leading.y + parts.x * ln2().y + small));
}

// True of the infinities too, which count as even.
fn is_whole(x: f32) -> bool { return equal_f32(floor_f32(x), x); }

// `exp(y log |x|)` in extra precision, with the special cases of C99.
fn power_f32(x: f32, y: f32) -> f32 {
  let base = abs_f32(x);
  if (is_zero_f32(y) | equal_f32(x, 1.0)) { return opaque_f32(1.0); }
  if (less_f32(x, 0.0) & is_finite_f32(x) & !is_whole(y)) { return nan_f32(); }
  let logarithm = log_as_pair(base);
  let product = exact_product(log_or_special(base, logarithm.x), y);
  let small = select(0.0, product.y + logarithm.y * y, less_f32(abs_f32(product.x), 110.0));
  let size = select(exp_of_sum(product.x, small), 1.0, equal_f32(base, 1.0) & is_whole(y));
  return opaque_f32(select(size, copysign_f32(size, x), is_whole(y) & !is_whole(y * 0.5)));
}
