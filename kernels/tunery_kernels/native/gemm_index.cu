// An implicit GEMM, C[m, n] = sum over k of A[m, k] B[k, n], in which m and k each stand for several
// tensor axes. All sizes arrive at run time, so one binary serves every shape. geometry.py fills these in.

struct Digit {
    unsigned size, magic, shift;  // magic and shift divide by the size, without a division
    int a, other, position;       // what one step adds to A's offset, to C's (for m) or B's (for k), and to the position
};

struct Index {
    Digit digits[5];  // from the fastest: channel, width, height, depth, and the channel or batch
    int count;
    int a, other, w, h, d;  // at index 0
};

struct Gemm {
    const T *a, *b;
    T* c;
    float* partial;  // when k is split: partial sums, laid out as C is, for each split; otherwise null
    long long c_span;
    Index m, k;
    int n, b_step, c_step;  // the columns, and their strides
    int a_group, b_group, c_group;
    unsigned width, height, depth;  // of the image that A reads
    int k_per_split;
};

struct __align__(16) Place { int a, w, h, d; };

const int NOWHERE = -(1 << 30);

// Where the value `at` of an index points: in A and the image (`place`), and in C or B (`other`).
// From `end` on, the place lies outside the image and `other` is -1.
__device__ inline void locate(const Index& index, int at, int end, Place& place, int& other) {
    int a = index.a, offset = index.other, position[5];
    unsigned rest = at;
#pragma unroll
    for (int i = 0; i < 5; i++) {
        const Digit& digit = index.digits[i];
        unsigned above = i == 4 ? 0 : (__umulhi(rest, digit.magic) + rest) >> digit.shift;
        unsigned value = rest - above * digit.size;
        a += value * digit.a, offset += value * digit.other, position[i] = value * digit.position;
        rest = above;
    }
    place = Place{a, at < end ? index.w + position[1] : NOWHERE, index.h + position[2], index.d + position[3]};
    other = at < end ? offset : -1;
}

// Whether A[m, k] lies in the image. If not, it is padding and counts as zero.
__device__ inline bool inside(const Gemm& p, const Place& m, const Place& k) {
    return (unsigned)(m.w + k.w) < p.width && (unsigned)(m.h + k.h) < p.height && (unsigned)(m.d + k.d) < p.depth;
}

__device__ inline void store(const Gemm& p, int offset, float value) {
    if (p.partial) p.partial[blockIdx.y * p.c_span + offset] = value;
    else narrow(value, p.c[offset]);
}

struct Splits {
    const float* partial;
    T* c;
    long long c_span, splits;
};

// Adds the splits up in a fixed order, so that results repeat exactly.
extern "C" __global__ void __launch_bounds__(256) add_splits(Splits p) {
    __shared__ float sums[256];
    const int lanes = p.splits > 16 ? 32 : 256, slices = 256 / lanes, lane = threadIdx.x % lanes;
    const long long at = (long long)blockIdx.x * lanes + lane;
    float sum = 0;
    if (at < p.c_span)
        for (int split = threadIdx.x / lanes; split < p.splits; split += slices) sum += p.partial[split * p.c_span + at];
    sums[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x >= lanes || at >= p.c_span) return;
    for (int slice = 1; slice < slices; slice++) sum += sums[slice * lanes + lane];
    narrow(sum, p.c[at]);
}
