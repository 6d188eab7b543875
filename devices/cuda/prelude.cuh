// The functions that generated kernels call, with NumPy's answers at the edges.
//
// Nothing here is undefined in C++, and no header is needed. A float16 or bfloat16 is a uint16 in
// memory, and in a register the float of the same value.

#define INLINE __device__ __forceinline__

using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned int;
using uint64 = unsigned long long;

// Neighbouring elements that one instruction loads or stores.
template <class T, int count> struct alignas(sizeof(T) * count) Vector { T at[count]; };

// ---- Conversions ----

#ifdef __CUDA_ARCH__
INLINE float from_float16(uint16 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

INLINE uint16 float_to_float16(float value) {
    uint16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

INLINE uint16 double_to_float16(double value) {
    uint16 bits;
    asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(value));
    return bits;
}
#endif

INLINE float from_bfloat16(uint16 bits) { return __uint_as_float(uint32(bits) << 16); }

INLINE uint16 float_to_bfloat16(float value) {
    uint32 bits = __float_as_uint(value);
    return value != value ? (bits >> 16) | 0x40 : (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
}

// NumPy leaves floats out of range to the processor. Here, as on "cpu", they do what x86 does.
template <class T, class F> INLINE T to_integer(F x) {
    constexpr bool is_unsigned = T(-1) > 0;
    if constexpr (sizeof(T) < 4 || (sizeof(T) == 4 && !is_unsigned)) {
        return T(int32(fabs(x) < F(0x1p31) ? x : F(-0x1p31)));
    } else {
        if (sizeof(T) == 8 && is_unsigned && x >= F(0x1p63) && x < F(0x1p64)) return T(x);
        return T(int64(fabs(x) < F(0x1p63) ? x : F(-0x1p63)));
    }
}

// ---- Integers ----

// Signed overflow is undefined, and narrow types are promoted to int, so they compute as words.
template <bool is_wide> struct Unsigned { using Type = uint32; };
template <> struct Unsigned<true> { using Type = uint64; };
template <class T> using Word = typename Unsigned<sizeof(T) == 8>::Type;

template <class T> INLINE T wrapping_add(T a, T b) { return T(Word<T>(a) + Word<T>(b)); }
template <class T> INLINE T wrapping_subtract(T a, T b) { return T(Word<T>(a) - Word<T>(b)); }
template <class T> INLINE T wrapping_multiply(T a, T b) { return T(Word<T>(a) * Word<T>(b)); }
template <class T> INLINE T wrapping_negative(T a) { return wrapping_subtract(T(0), a); }

template <class T> INLINE bool is_negative(T a) {
    if constexpr (T(-1) < T(0)) return a < 0;
    else return false;
}

template <class T> INLINE T wrapping_abs(T a) { return is_negative(a) ? wrapping_negative(a) : a; }

template <class T> INLINE T integer_remainder(T a, T b) {
    if (b == 0 || (is_negative(b) && b == T(-1))) return 0;
    T rest = a % b;
    return rest != 0 && is_negative(rest) != is_negative(b) ? T(rest + b) : rest;
}

template <class T> INLINE T integer_floor_divide(T a, T b) {
    if (b == 0) return 0;
    if (is_negative(b) && b == T(-1)) return wrapping_negative(a);
    return T(a / b - (a % b != 0 && is_negative(a) != is_negative(b)));
}

// A negative exponent gives the truncated fraction.
template <class T> INLINE T integer_power(T base, T exponent) {
    if (is_negative(exponent)) return wrapping_abs(base) != 1 ? T(0) : exponent & 1 ? base : T(1);
    T result = 1;
    for (; exponent != 0; exponent >>= 1) {
        if (exponent & 1) result = wrapping_multiply(result, base);
        base = wrapping_multiply(base, base);
    }
    return result;
}

// A distance outside the word shifts every bit out.
template <class T> INLINE T left_shift(T a, T distance) {
    return Word<T>(distance) < 8 * sizeof(T) ? T(Word<T>(a) << distance) : T(0);
}

template <class T> INLINE T right_shift(T a, T distance) {
    return Word<T>(distance) < 8 * sizeof(T) ? T(a >> distance) : T(is_negative(a) ? -1 : 0);
}

// ---- Floats ----

// Python's: the quotient is derived from the exact remainder, so the two agree.
template <class F> INLINE F float_remainder(F a, F b) {
    F rest = fmod(a, b);
    if (rest == 0) return copysign(F(0), b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class F> INLINE F float_floor_divide(F a, F b) {
    if (b == 0) return a / b;
    F rest = fmod(a, b), nearly = (a - rest) / b;
    if (rest != 0 && (rest < 0) != (b < 0)) nearly -= 1;
    if (nearly == 0) return copysign(F(0), a / b);
    F whole = floor(nearly);
    return nearly - whole > F(0.5) ? whole + 1 : whole;
}

template <class F> INLINE F sigmoid(F x) {
    F decay = exp(-fabs(x));
    return (x < 0 ? decay : F(1)) / (1 + decay);
}

// ---- Any type ----

// NaN wins, where CUDA's own max and min drop it.
template <class T> INLINE T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <class T> INLINE T minimum(T a, T b) { return a < b || a != a ? a : b; }

// The value that a lane of the warp holds. All of its lanes must ask at once.
template <class T> INLINE T shuffle(T value, int lane) {
    if constexpr (sizeof(T) < 4) return T(__shfl_sync(0xFFFFFFFF, int32(value), lane));
    else return __shfl_sync(0xFFFFFFFF, value, lane);
}
