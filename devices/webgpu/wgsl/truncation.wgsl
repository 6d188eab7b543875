// Casts from a float type $F to the integers $I and $U, whose sign bit is worth $LIMIT.
//
// NumPy leaves floats out of range to the CPU. These give the least integer, as x86 does.

fn ${I}_from_$F(x: $F) -> $I { return $I(select(-$LIMIT, x, less_$F(abs_$F(x), $LIMIT))); }

fn ${U}_from_$F(x: $F) -> $U {
  let is_large = less_equal_$F($LIMIT, x) & less_$F(x, 2.0 * $LIMIT);
  return select($U(${I}_from_$F(x)), $U(x), is_large);
}
