// A block's threads as coroutines that take turns at each barrier.
#include <math.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)
#define __align__(bytes) __attribute__((aligned(bytes)))

static struct { unsigned x, y, z; } threadIdx, blockIdx, gridDim, blockDim;
static struct Thread { void* resume[5]; bool started, done; char stack[1 << 15]; } threads[1024];
static void* scheduler[5];
static void (*body)();

__attribute__((noinline)) static void jump(void** to) { __builtin_longjmp(to, 1); }
__attribute__((noinline)) static void __syncthreads() {
    if (!__builtin_setjmp(threads[threadIdx.x].resume)) jump(scheduler);
}
static void thread_main() { body(), threads[threadIdx.x].done = true, jump(scheduler); }

__attribute__((noinline)) static void step(Thread& thread) {
    static ucontext_t context;
    if (__builtin_setjmp(scheduler)) return;
    if (thread.started) jump(thread.resume);
    thread.started = true;
    getcontext(&context);
    context.uc_stack = {thread.stack, 0, sizeof thread.stack};
    makecontext(&context, thread_main, 0);
    setcontext(&context);
}

static void run_grid(unsigned x, unsigned y, unsigned z, unsigned count) {
    gridDim = {x, y, z}, blockDim = {count, 1, 1};
    for (unsigned block = 0; block < x * y * z; block++) {
        blockIdx = {block % x, block / x % y, block / x / y};
        for (unsigned i = 0; i < count; i++) threads[i].started = threads[i].done = false;
        for (bool any = true; any;)
            for (any = false, threadIdx.x = 0; threadIdx.x < count; threadIdx.x++)
                if (!threads[threadIdx.x].done) step(threads[threadIdx.x]), any = true;
    }
}

#define ENTRY(name, Argument) \
    extern "C" int launch_##name(const void* packed, int size, unsigned x, unsigned y, unsigned z, unsigned count) { \
        static Argument argument; \
        if (size != sizeof argument) return 1; \
        memcpy(&argument, packed, size), body = [] { name(argument); }, run_grid(x, y, z, count); \
        return 0; \
    }

static float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
static unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
static unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
static float rsqrtf(float value) { return 1 / sqrtf(value); }
static int min(int a, int b) { return a < b ? a : b; }
static long long clock64() { static long long now; return now += 1 << 20; }
static void atomicMax(unsigned* at, unsigned value) { if (value > *at) *at = value; }
static void atomicAdd(unsigned* at, unsigned value) { *at += value; }
