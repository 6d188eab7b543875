// As much of CUDA C as the generated kernels use, for g++. It includes nothing, to build quickly.

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
// One block runs at a time. The section tells the scheduler where shared memory is.
#define __shared__ static __attribute__((section("shared")))
#define __syncthreads() wait_for_block(__LINE__)
#define UNCHECKED __attribute__((no_sanitize("kernel-address", "undefined")))

struct Dim3 { unsigned x, y, z; };
struct Span { char *begin, *end; };

extern "C" {
extern Dim3 threadIdx, blockIdx, blockDim, gridDim;
void wait_for_block(int line);
unsigned long long exchange_in_warp(unsigned mask, unsigned long long mine, unsigned source_lane);
// The prelude has these in PTX.
float from_float16(unsigned short bits);
unsigned short float_to_float16(float value);
unsigned short double_to_float16(double value);
}

template <class T> UNCHECKED T __shfl_sync(unsigned mask, T value, int source_lane) {
    static_assert(sizeof(T) == 4 || sizeof(T) == 8, "CUDA shuffles only words");
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof(T));
    bits = exchange_in_warp(mask, bits, source_lane);
    __builtin_memcpy(&value, &bits, sizeof(T));
    return value;
}

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }

#define UNARY(name) \
    inline float name(float x) { return __builtin_##name##f(x); } \
    inline double name(double x) { return __builtin_##name(x); }
#define BINARY(name) \
    inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
    inline double name(double x, double y) { return __builtin_##name(x, y); }
UNARY(fabs) UNARY(floor) UNARY(rint) UNARY(sqrt) UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p)
UNARY(log2) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(tanh) UNARY(erf)
BINARY(pow) BINARY(atan2) BINARY(fmod) BINARY(copysign)

// The driver is given a kernel's arguments as an array of pointers to them.
template <class T> constexpr char kind = 'v';  // A value.
template <class T> constexpr char kind<T*> = 'w';
template <class T> constexpr char kind<const T*> = 'r';

template <class Kernel> struct Signature;
template <class... Parameters> struct Signature<void(Parameters...)> {
    static constexpr char kinds[] = {kind<Parameters>..., 0};
    static constexpr char sizes[] = {sizeof(Parameters)..., 0};

    template <int... i> struct Each {
        UNCHECKED static void call(void (*kernel)(Parameters...), void** arguments) {
            kernel(*static_cast<Parameters*>(arguments[i])...);
        }
    };
    using Caller = Each<__integer_pack(sizeof...(Parameters))...>;
};

extern char __start_shared[] __attribute__((weak, visibility("hidden")));
extern char __stop_shared[] __attribute__((weak, visibility("hidden")));

#define EXPORT(kernel) \
    using Exported = Signature<decltype(kernel)>; \
    extern "C" { \
    void run_thread(void** arguments) { Exported::Caller::call(kernel, arguments); } \
    const char* parameter_kinds = Exported::kinds; \
    const char* parameter_sizes = Exported::sizes; \
    Span shared_memory = {__start_shared, __stop_shared}; \
    }
