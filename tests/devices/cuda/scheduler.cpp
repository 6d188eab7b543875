// Runs a kernel's threads one at a time, and stops at anything that a GPU would leave undefined.
//
// Each warp runs as far ahead of the others as barriers allow, so that a missing barrier changes
// the result in one of the two orders.

#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include "cuda_on_cpu.h"

struct Launch {
    void (*run_thread)(void**);
    void** arguments;
    Span* buffers;
    int buffer_count;
    Span shared;
    Dim3 grid;
    int threads;
    bool cooperates, reversed;
};

Dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr int WARP = 32, MOST_THREADS = 1024, STACK_BYTES = 256 << 10;
// Where a fiber has stopped, if not at the line of a barrier.
constexpr int AT_END = -1, AT_SHUFFLE = -2;

struct Fiber {
    jmp_buf start, resume;
    char* stack;
    int stopped_at;
    unsigned source_lane;
    unsigned long long offered, received;
};

Launch launch;
Fiber fibers[MOST_THREADS];
jmp_buf scheduler, failure;
const char* complaint;

[[noreturn]] void fail(const char* reason) {
    complaint = reason;
    _longjmp(failure, 1);
}

void stop_at(int place) {
    Fiber& self = fibers[threadIdx.x];
    self.stopped_at = place;
    if (!_setjmp(self.resume)) _longjmp(scheduler, 1);
}

void fiber_main() {
    if (!_setjmp(fibers[threadIdx.x].start)) _longjmp(scheduler, 1);
    launch.run_thread(launch.arguments);
    stop_at(AT_END);
}

// A ucontext switch makes a system call, so it only gives each fiber its stack, once.
void create(int thread) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = fibers[thread].stack = static_cast<char*>(malloc(STACK_BYTES));
    context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, fiber_main, 0);
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) setcontext(&context);
}

void advance(int thread, bool from_start) {
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) _longjmp(from_start ? fibers[thread].start : fibers[thread].resume, 1);
}

long in_order(long step, long count) { return launch.reversed ? count - 1 - step : step; }

int common_stop(int first, int count) {
    for (int thread = first; thread < first + count; thread++)
        if (fibers[thread].stopped_at != fibers[first].stopped_at)
            fail("threads diverge at a barrier or a shuffle");
    return fibers[first].stopped_at;
}

void run_warp(int first, bool from_start) {
    int lanes = launch.threads - first < WARP ? launch.threads - first : WARP;
    for (;; from_start = false) {
        for (int step = 0; step < lanes; step++) advance(first + in_order(step, lanes), from_start);
        if (common_stop(first, lanes) != AT_SHUFFLE) return;
        if (lanes < WARP) fail("a shuffle in a partial warp");
        for (Fiber* lane = fibers + first; lane < fibers + first + WARP; lane++)
            lane->received = fibers[first + lane->source_lane].offered;
    }
}

void run_block() {
    Span shared = launch.shared;
    if (shared.begin) memset(shared.begin, 0xff, shared.end - shared.begin);  // NaN, or -1.
    if (!launch.cooperates) {
        for (int step = 0; step < launch.threads; step++) {
            threadIdx.x = in_order(step, launch.threads);
            launch.run_thread(launch.arguments);
        }
        return;
    }
    int warps = (launch.threads + WARP - 1) / WARP;
    for (bool from_start = true;; from_start = false) {
        for (int step = 0; step < warps; step++) run_warp(WARP * in_order(step, warps), from_start);
        if (common_stop(0, launch.threads) == AT_END) return;
    }
}

bool holds(Span span, const void* address, long size) {
    return span.begin <= address && static_cast<const char*>(address) + size <= span.end;
}

void check_access(void* address, long size) {
    for (int each = 0; each < launch.buffer_count; each++)
        if (holds(launch.buffers[each], address, size)) return;
    char* frame = static_cast<char*>(__builtin_frame_address(0));
    Span stack = {frame, frame + STACK_BYTES};
    if (holds(launch.shared, address, size) || holds(stack, address, size)) return;
    static Dim3* const builtins[] = {&threadIdx, &blockIdx, &blockDim, &gridDim};
    for (Dim3* builtin : builtins)
        if (holds({(char*)builtin, (char*)(builtin + 1)}, address, size)) return;
    fail("an access outside the kernel's buffers");
}

}  // namespace

extern "C" {

// Null, or what went wrong.
const char* run_grid(const Launch* request) {
    launch = *request;
    gridDim = launch.grid;
    blockDim = {unsigned(launch.threads), 1, 1};
    if (_setjmp(failure)) return complaint;
    for (int thread = 0; launch.cooperates && thread < launch.threads; thread++)
        if (!fibers[thread].stack) create(thread);
    long plane = long(gridDim.x) * gridDim.y, blocks = plane * gridDim.z;
    for (long step = 0; step < blocks; step++) {
        long block = in_order(step, blocks);
        blockIdx.x = block % gridDim.x;
        blockIdx.y = block % plane / gridDim.x;
        blockIdx.z = block / plane;
        run_block();
    }
    return nullptr;
}

void wait_for_block(int line) { stop_at(line); }

unsigned long long exchange_in_warp(unsigned mask, unsigned long long mine, unsigned source_lane) {
    if (mask != 0xffffffff || source_lane >= WARP) fail("a shuffle that is not of one whole warp");
    Fiber& self = fibers[threadIdx.x];
    self.offered = mine;
    self.source_lane = source_lane;
    stop_at(AT_SHUFFLE);
    return self.received;
}

float from_float16(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
unsigned short float_to_float16(float x) { return double_to_float16(x); }
unsigned short double_to_float16(double x) { return __builtin_bit_cast(short, _Float16(x)); }

// Kernels are built with g++'s sanitizers, and call these in place of the sanitizers' libraries.
#define ACCESS(size) \
    void __asan_load##size##_noabort(void* address) { check_access(address, size); } \
    void __asan_store##size##_noabort(void* address) { check_access(address, size); }
ACCESS(1) ACCESS(2) ACCESS(4) ACCESS(8) ACCESS(16)
void __asan_loadN_noabort(void* address, long size) { check_access(address, size); }
void __asan_storeN_noabort(void* address, long size) { check_access(address, size); }

#define UNDEFINED(check, reason) void __ubsan_handle_##check() { fail(reason); }
UNDEFINED(add_overflow, "signed overflow")
UNDEFINED(sub_overflow, "signed overflow")
UNDEFINED(mul_overflow, "signed overflow")
UNDEFINED(negate_overflow, "signed overflow")
UNDEFINED(divrem_overflow, "an undefined division")
UNDEFINED(shift_out_of_bounds, "an undefined shift")
UNDEFINED(float_cast_overflow, "a float outside the integer's range")
UNDEFINED(out_of_bounds, "an index outside a shared or local array")
UNDEFINED(type_mismatch_v1, "a misaligned access")
}
