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

struct Watch {
    long long* lost_ticks;
    long long ticks;
    long long max_rounds;
    long long gap_ticks;  // a round that takes longer than this was interrupted
};

// Reads the clock for a while, and adds up the time in which the GPU ran another process in its place.
extern "C" __global__ void watch(Watch p) {
    long long start = read_clock(), last = start, lost = 0;
    for (long long round = 0; round < p.max_rounds && last - start < p.ticks; ++round) {
        long long now = read_clock();
        if (now - last > p.gap_ticks) lost += now - last;
        last = now;
    }
    *p.lost_ticks = lost;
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
    float factor;           // for the expected values
    int unused;
};

extern "C" __global__ void __launch_bounds__(256) compare(Compare p) {
    __shared__ float largest[256];
    const float infinity = __uint_as_float(0x7F800000);
    float worst = 0;
    for (long long i = blockIdx.x * 256 + threadIdx.x; i < p.count; i += gridDim.x * 256) {
        float want = p.expected[i] * p.factor;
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

struct Differ {
    const unsigned char* first;
    const unsigned char* second;  // both start on a multiple of 8 bytes
    unsigned* result;             // whether they differ, and the count of blocks that finished
    long long bytes;
};

extern "C" __global__ void __launch_bounds__(256) differ(Differ p) {
    const unsigned long long* first = (const unsigned long long*)p.first;
    const unsigned long long* second = (const unsigned long long*)p.second;
    long long thread = blockIdx.x * 256 + threadIdx.x, words = p.bytes / 8;
    bool differs = false;
    for (long long i = thread; i < words; i += gridDim.x * 256) differs |= first[i] != second[i];
    long long tail = 8 * words + thread;
    if (tail < p.bytes) differs |= p.first[tail] != p.second[tail];
    if (differs) p.result[0] = 1;
    if (threadIdx.x == 0) atomicAdd(p.result + 1, 1u);
}
