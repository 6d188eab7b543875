// The dtypes that are held in a wider type, and how a result is wrapped or rounded to each.

fn as_int8(x: i32) -> i32 { return (x << 24u) >> 24u; }
fn as_int16(x: i32) -> i32 { return (x << 16u) >> 16u; }
fn as_uint8(x: u32) -> u32 { return x & 0xffu; }
fn as_uint16(x: u32) -> u32 { return x & 0xffffu; }

// Clears the last bits, rounding to nearest even.
fn shortened(x: f32, dropped: u32) -> f32 {
  let bits = bitcast<u32>(x);
  let nearest = bits + (1u << (dropped - 1u)) - 1u + ((bits >> dropped) & 1u);
  return select(bitcast<f32>((nearest >> dropped) << dropped), x, is_nan_f32(x));
}

fn as_bfloat16(x: f32) -> f32 { return shortened(x, 16u); }

fn as_float16(x: f32) -> f32 {
  let size = abs_f32(x);
  // Beside one half, a float32's last place is that of a subnormal float16.
  let subnormal = subtract_f32(add_f32(size, 0.5), 0.5);
  let finite = select(shortened(size, 13u), subnormal, less_f32(size, 0x1p-14f));
  return copysign_f32(select(finite, infinity_f32(), less_equal_f32(65520.0, size)), x);
}

// A float32 that rounds to the same float16 as the float64 does: lost bits set the last one.
fn rounded_to_odd(x: f64) -> f32 {
  let bits = bitcast<u64>(x);
  let lost = bits & 0x1ffffffflu;
  return opaque_f32(f32(bitcast<f64>((bits - lost) | (u64(lost != 0lu) << 29u))));
}
