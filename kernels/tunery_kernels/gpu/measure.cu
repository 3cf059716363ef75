// The kernels that measurement itself needs.

struct Hold {
    long long ticks;
    long long max_rounds;  // ends the wait even if the clock stands still or wraps
};

__device__ inline long long read_clock() {
#ifdef __AMDGCN__
    return wall_clock64();  // on gfx11, clock64 has only 20 bits
#else
    return clock64();
#endif
}

// Keeps the stream busy while the host queues what is to be timed.
extern "C" __global__ void hold(Hold p) {
    long long start = read_clock();
    for (long long round = 0; round < p.max_rounds && read_clock() - start < p.ticks; ++round) {}
}

struct Mark {
    unsigned* at;
    long long value;
};

// Shows whether a launch graph's node ran with the grid and arguments that it was last given.
extern "C" __global__ void mark(Mark p) { atomicAdd(p.at, (unsigned)p.value); }

struct Compare {
    const void* values;
    const float* expected;  // NaN marks a gap between elements, which must still hold the NaN it was filled with
    unsigned* result;       // the bits of the largest error, and the count of blocks that finished
    long long count;
    float scale;
    int dtype;
};

extern "C" __global__ void __launch_bounds__(256) compare(Compare p) {
    __shared__ float largest[256];
    const float infinity = __uint_as_float(0x7F800000);
    float worst = 0;
    for (long long i = blockIdx.x * 256 + threadIdx.x; i < p.count; i += gridDim.x * 256) {
        float want = p.expected[i];
        float got = p.dtype == 0   ? ((const float*)p.values)[i]
                    : p.dtype == 1 ? widen(((const fp16*)p.values)[i])
                                   : widen(((const bf16*)p.values)[i]);
        float error = fabsf(got - want) / (fabsf(want) + p.scale);
        if (error != error) error = want != want && got != got ? 0 : infinity;
        worst = fmaxf(worst, error);
    }
    largest[threadIdx.x] = worst;
    for (int half = 128; half; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) largest[threadIdx.x] = fmaxf(largest[threadIdx.x], largest[threadIdx.x + half]);
    }
    if (threadIdx.x == 0) {
        atomicMax(p.result, __float_as_uint(largest[0]));  // errors are not negative, so their bits sort as they do
        atomicAdd(p.result + 1, 1u);
    }
}
