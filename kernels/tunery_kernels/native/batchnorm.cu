// Batch norm over x[outer][feature][inner], in three steps: sums for each feature, coefficients from them,
// and one multiply-add for each element. PASS is 0 for inference, 1 for training and 2 for backward.

struct Norm {
    const T *x, *dy;
    T* out;
    const float *scale, *bias, *given_mean, *given_variance, *given_inverse, *old_mean, *old_variance;
    float *saved_mean, *saved_inverse, *new_mean, *new_variance, *dscale, *dbias;
    float* coefficients;  // [feature][4]: the mean, and the factors of x - mean, of dy and of 1
    float* sums;          // [split][feature][4]
    unsigned outer, features, inner, splits;
    float epsilon, momentum;
};

// Neighbouring threads read neighbouring elements: LANES features side by side, or one along its inner axis.
const int ROWS = THREADS / LANES, UNROLL_COUNT = UNROLL;

extern "C" __global__ void __launch_bounds__(THREADS) add_up(Norm p) {
    __shared__ float shared[4][THREADS];
    const unsigned feature = blockIdx.x * LANES + threadIdx.x % LANES, row = threadIdx.x / LANES;
    float own[4] = {};
    if (feature < p.features) {
        // Measured from one of the values, so that a large mean does not swallow the variance.
        const float origin = widen(p.x[feature * p.inner]);
#pragma unroll UNROLL_COUNT
        for (unsigned i = blockIdx.y * ROWS + row; i < p.outer * p.inner; i += p.splits * ROWS) {
            const unsigned at = LANES > 1 ? i * p.features + feature : (i / p.inner * p.features + feature) * p.inner + i % p.inner;
            const float x = widen(p.x[at]) - origin, dy = PASS == 2 ? widen(p.dy[at]) : 0;
            own[0] += x, own[1] += x * x, own[2] += dy, own[3] += dy * x;
        }
    }
    for (int i = 0; i < 4; i++) shared[i][threadIdx.x] = own[i];
    for (int half = ROWS / 2; half; half /= 2) {
        __syncthreads();
        if (row < half)
            for (int i = 0; i < 4; i++) shared[i][threadIdx.x] += shared[i][threadIdx.x + half * LANES];
    }
    if (row == 0 && feature < p.features)
        for (int i = 0; i < 4; i++) p.sums[(blockIdx.y * p.features + feature) * 4ll + i] = shared[i][threadIdx.x];
}

extern "C" __global__ void __launch_bounds__(THREADS) derive(Norm p) {
    const unsigned f = blockIdx.x * THREADS + threadIdx.x;
    if (f >= p.features) return;
    float sums[4] = {};
    for (unsigned split = 0; PASS && split < p.splits; split++)
        for (int i = 0; i < 4; i++) sums[i] += p.sums[(split * p.features + f) * 4ll + i];
    const float count = p.outer * p.inner, origin = widen(p.x[f * p.inner]), shift = sums[0] / count;
    const float mean = p.given_mean ? p.given_mean[f] : origin + shift;
    const float variance = p.given_variance ? p.given_variance[f] : fmaxf(0, sums[1] / count - shift * shift);
    const float inverse = p.given_inverse ? p.given_inverse[f] : rsqrtf(variance + p.epsilon), gain = p.scale[f] * inverse;

    float* c = p.coefficients + f * 4ll;
    c[0] = mean;
    if (PASS == 2) {
        const float dscale = (sums[3] + (origin - mean) * sums[2]) * inverse;
        p.dscale[f] = dscale, p.dbias[f] = sums[2];
        c[1] = -gain * inverse * dscale / count, c[2] = gain, c[3] = -gain * sums[2] / count;
    } else {
        c[1] = gain, c[2] = 0, c[3] = p.bias[f];
    }
    if (p.saved_mean) p.saved_mean[f] = mean, p.saved_inverse[f] = inverse;
    if (p.new_mean) {
        p.new_mean[f] = p.old_mean[f] + p.momentum * (mean - p.old_mean[f]);
        p.new_variance[f] = p.old_variance[f] + p.momentum * (variance * count / fmaxf(1, count - 1) - p.old_variance[f]);
    }
}

struct __align__(16) Coefficients { float mean, of_x, of_dy, constant; };

extern "C" __global__ void __launch_bounds__(THREADS) apply(Norm p) {
    const unsigned count = p.outer * p.features * p.inner, first = blockIdx.x * THREADS * UNROLL + threadIdx.x;
    float x[UNROLL], dy[UNROLL];
#pragma unroll
    for (int i = 0; i < UNROLL; i++) {
        const unsigned at = first + i * THREADS;
        if (at < count) x[i] = widen(p.x[at]), dy[i] = PASS == 2 ? widen(p.dy[at]) : 0;
    }
#pragma unroll
    for (int i = 0; i < UNROLL; i++) {
        const unsigned at = first + i * THREADS;
        if (at >= count) return;
        const Coefficients c = ((const Coefficients*)p.coefficients)[(LANES > 1 ? at : at / p.inner) % p.features];
        narrow((x[i] - c.mean) * c.of_x + dy[i] * c.of_dy + c.constant, p.out[at]);
    }
}
