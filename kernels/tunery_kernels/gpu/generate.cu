// Test data on the device: pseudo-random inputs, and their expected outputs in double precision.
// No solver uses any of this. Types are numbered as in `GENERATED_TYPES` of contractions.py.

// An FP8 type. Test data is finite and small, so no NaN or overflow is handled.
template <int MANTISSA, int BIAS>
struct fp8 { unsigned char bits; };
typedef fp8<3, 7> e4m3;
typedef fp8<2, 15> e5m2;
typedef fp8<3, 8> e4m3_fnuz;
typedef fp8<2, 16> e5m2_fnuz;

__device__ inline float two_to_the(int exponent) { return __uint_as_float((unsigned)(exponent + 127) << 23); }

template <int MANTISSA, int BIAS>
__device__ inline float widen(fp8<MANTISSA, BIAS> value) {
    const int exponent = (value.bits & 0x7F) >> MANTISSA, fraction = value.bits & ((1 << MANTISSA) - 1);
    const int steps = exponent ? (1 << MANTISSA) + fraction : fraction;
    const float size = steps * two_to_the((exponent ? exponent : 1) - BIAS - MANTISSA);
    return value.bits & 0x80 ? -size : size;
}

template <int MANTISSA, int BIAS>
__device__ inline void narrow(float value, fp8<MANTISSA, BIAS>& out) {
    const int own_exponent = (int)(__float_as_uint(value) >> 23 & 0xFF) - 127;
    const int exponent = own_exponent > 1 - BIAS ? own_exponent : 1 - BIAS;
    const int steps = (int)(fabsf(value) * two_to_the(MANTISSA - exponent) + 0.5f);
    const int bits = ((exponent + BIAS - 1) << MANTISSA) + steps;
    out.bits = value < 0 && bits ? 0x80 | bits : bits;  // in the FNUZ forms, a negative zero is NaN
}

__device__ inline float element(const void* values, long long index, int dtype) {
    if (dtype == 0) return ((const float*)values)[index];
    if (dtype == 3) return widen(((const e4m3*)values)[index]);
    if (dtype == 4) return widen(((const e5m2*)values)[index]);
    if (dtype == 5) return widen(((const e4m3_fnuz*)values)[index]);
    if (dtype == 6) return widen(((const e5m2_fnuz*)values)[index]);
    return dtype == 1 ? widen(((const fp16*)values)[index]) : widen(((const bf16*)values)[index]);
}

struct Pattern {
    void* values;
    unsigned* result;  // null to write the pattern; else whether the values differ, and the count of finished blocks
    long long count;
    unsigned long long seed;
    float low, high, factor, density;
    int only_bounds;
    int dtype;
};

// 24 random bits, by the mixing steps of SplitMix64.
__device__ inline unsigned random_bits(unsigned long long seed, long long index) {
    unsigned long long bits = seed + index * 0x9E3779B97F4A7C15ull;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ull;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBull;
    return bits >> 40;
}

__device__ inline unsigned bits_of(float value) { return __float_as_uint(value); }
template <typename Element>
__device__ inline unsigned bits_of(Element value) { return value.bits; }

template <typename Element>
__device__ inline void apply_pattern(const Pattern& p) {
    Element* values = (Element*)p.values;
    bool differs = false;
    for (long long i = blockIdx.x * 256 + threadIdx.x; i < p.count; i += gridDim.x * 256) {
        const float share = random_bits(p.seed, i) * (1.0f / (1 << 24));
        const float drawn = p.only_bounds ? (share < 0.5f ? p.low : p.high) : fmaf(share, p.high - p.low, p.low);
        const bool is_zero = p.density < 1 && random_bits(~p.seed, i) * (1.0f / (1 << 24)) >= p.density;
        Element value;
        narrow(is_zero ? 0.0f : drawn, value);
        narrow(widen(value) * p.factor, value);
        if (p.result) differs |= bits_of(values[i]) != bits_of(value);
        else values[i] = value;
    }
    if (differs) p.result[0] = 1;
    if (p.result && threadIdx.x == 0) atomicAdd(p.result + 1, 1u);
}

extern "C" __global__ void __launch_bounds__(256) pattern(Pattern p) {
    if (p.dtype == 0) apply_pattern<float>(p);
    else if (p.dtype == 1) apply_pattern<fp16>(p);
    else if (p.dtype == 2) apply_pattern<bf16>(p);
    else if (p.dtype == 3) apply_pattern<e4m3>(p);
    else if (p.dtype == 4) apply_pattern<e5m2>(p);
    else if (p.dtype == 5) apply_pattern<e4m3_fnuz>(p);
    else apply_pattern<e5m2_fnuz>(p);
}

// out[batch, row, column] = the sum over depth of a[batch, row, depth] * b[batch, depth, column].
// contractions.py says how a convolution or a matmul takes this form, and what each field means.

struct Axis {
    long long a, b, out;
    unsigned size;
    int reach;
};

struct Window {
    long long stride;
    int start, step, length, unused;
};

struct Contraction {
    const void *a, *b;
    float* out;
    long long first_tile;
    int a_dtype, b_dtype;
    Axis batch[4], rows[4], columns[4], depth[4];
    Window windows[3];
};

// One index of a group of four axes, as what it adds to the three offsets and to the positions in the windows.
struct Place {
    long long a, b, out;
    int positions[3];
    bool exists;
};

__device__ inline unsigned count_of(const Axis (&axes)[4]) {
    return axes[0].size * axes[1].size * axes[2].size * axes[3].size;
}

__device__ inline Place place_of(const Axis (&axes)[4], unsigned index) {
    Place place = {};
#pragma unroll
    for (int axis = 3; axis >= 0; axis--) {
        const long long digit = index % axes[axis].size;
        index /= axes[axis].size;
        place.a += digit * axes[axis].a;
        place.b += digit * axes[axis].b;
        place.out += digit * axes[axis].out;
        if (axis > 0) place.positions[axis - 1] = digit * axes[axis].reach;
    }
    place.exists = index == 0;
    return place;
}

// Zero outside the windows, and between their steps.
__device__ inline float element_of_a(const Contraction& p, long long offset, const Place& row, const Place& term) {
    if (!row.exists || !term.exists) return 0;
#pragma unroll
    for (int axis = 0; axis < 3; axis++) {
        const Window& window = p.windows[axis];
        int position = window.start + row.positions[axis] + term.positions[axis];
        if (position < 0) return 0;
        if (window.step > 1) {
            if (position % window.step) return 0;
            position /= window.step;
        }
        if (position >= window.length) return 0;
        offset += position * window.stride;
    }
    return element(p.a, offset + row.a + term.a, p.a_dtype);
}

// A block of 16 by 16 threads gives a tile of 64 rows by 64 columns, and takes 16 terms at a time.
extern "C" __global__ void __launch_bounds__(256) contract(Contraction p) {
    __shared__ double a_part[16][65], b_part[16][65];
    __shared__ Place rows[64], columns[64];
    const int low = threadIdx.x % 16, high = threadIdx.x / 16;
    const unsigned row_tiles = (count_of(p.rows) + 63) / 64, column_tiles = (count_of(p.columns) + 63) / 64;
    const long long tile = p.first_tile + blockIdx.x;
    const Place batch = place_of(p.batch, tile / column_tiles / row_tiles);
    if (threadIdx.x < 64) {
        rows[threadIdx.x] = place_of(p.rows, tile / column_tiles % row_tiles * 64 + threadIdx.x);
        columns[threadIdx.x] = place_of(p.columns, tile % column_tiles * 64 + threadIdx.x);
    }
    __syncthreads();

    const bool has_work = columns[high].exists;
    double sums[4][4] = {};
    for (unsigned first_term = 0; first_term < count_of(p.depth); first_term += 16) {
        const Place term = place_of(p.depth, first_term + low);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int line = high + 16 * i;
            const bool has_b = columns[line].exists && term.exists;
            a_part[low][line] = element_of_a(p, batch.a, rows[line], term);
            b_part[low][line] = has_b ? element(p.b, batch.b + columns[line].b + term.b, p.b_dtype) : 0;
        }
        __syncthreads();
        if (has_work) {
#pragma unroll 4
            for (int t = 0; t < 16; t++)
#pragma unroll
                for (int i = 0; i < 4; i++)
#pragma unroll
                    for (int j = 0; j < 4; j++) sums[i][j] += a_part[t][low + 16 * i] * b_part[t][high + 16 * j];
        }
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < 4; i++)
#pragma unroll
        for (int j = 0; j < 4; j++) {
            const Place &row = rows[low + 16 * i], &column = columns[high + 16 * j];
            if (row.exists && column.exists) p.out[batch.out + row.out + column.out] = sums[i][j];
        }
}

// One elementwise step on the sums, in place. Modes are numbered as in steps.py.
struct Step {
    float* out;
    const void* operand;  // null if the constant stands alone
    long long count;
    long long sizes[6], out_strides[6], operand_strides[6];
    double constant;
    int mode, operand_dtype;
};

extern "C" __global__ void __launch_bounds__(256) elementwise(Step p) {
    for (long long i = blockIdx.x * 256 + threadIdx.x; i < p.count; i += gridDim.x * 256) {
        long long rest = i, out = 0, operand = 0;
        for (int axis = 5; axis >= 0; axis--) {
            if (p.sizes[axis] == 1) continue;
            const long long digit = rest % p.sizes[axis];
            rest /= p.sizes[axis];
            out += digit * p.out_strides[axis];
            operand += digit * p.operand_strides[axis];
        }
        const double x = p.out[out];
        const double y = p.operand ? p.constant * element(p.operand, operand, p.operand_dtype) : p.constant;
        if (p.mode == 0) p.out[out] = x * y;
        else if (p.mode == 1) p.out[out] = x + y;
        else if (p.mode == 2) p.out[out] = x < 0 ? 0 : x;
        else if (p.mode == 3) p.out[out] = x / (1 + exp(-x));
        else p.out[out] = x / (1 + exp(-1.5957691216057308 * (x + 0.044715 * x * x * x)));  // twice the root of 2 / pi
    }
}

struct Totals {
    const float* values;  // NaN marks a gap
    double* results;      // for each block: the count of values, the sum of their squares, and the largest of those
    long long count;
};

extern "C" __global__ void __launch_bounds__(256) totals(Totals p) {
    __shared__ double counts[256], sums[256], largest[256];
    const int me = threadIdx.x;
    double count = 0, sum = 0, most = 0;
    for (long long i = blockIdx.x * 256 + me; i < p.count; i += gridDim.x * 256) {
        const double square = (double)p.values[i] * p.values[i];
        if (square == square) count += 1, sum += square, most = fmax(most, square);
    }
    counts[me] = count, sums[me] = sum, largest[me] = most;
    for (int half = 128; half; half /= 2) {
        __syncthreads();
        if (me < half) {
            counts[me] += counts[me + half];
            sums[me] += sums[me + half];
            largest[me] = fmax(largest[me], largest[me + half]);
        }
    }
    double* result = p.results + 3 * blockIdx.x;
    if (me == 0) result[0] = counts[0], result[1] = sums[0], result[2] = largest[0];
}
