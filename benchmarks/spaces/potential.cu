// The potential at each of `count` charges on a line, from all of them. A thread adds up EACH of the potentials, and
// SPLIT threads share each sum. Charges pass through shared memory in chunks of CHUNK.

constexpr int unrolled = UNROLL;

extern "C" __global__ void __launch_bounds__(THREADS* SPLIT)
    potential(float* out, const float* places, const float* charges, int count) {
    __shared__ float chunk_places[CHUNK], chunk_charges[CHUNK], parts[SPLIT][THREADS];
    const int thread = threadIdx.y * THREADS + threadIdx.x, first = blockIdx.x * THREADS * EACH + threadIdx.x;
    float own[EACH], sums[EACH] = {};
    for (int e = 0; e < EACH; e++) own[e] = places[first + e * THREADS];

    for (int start = 0; start < count; start += CHUNK) {
        for (int i = thread; i < CHUNK; i += THREADS * SPLIT)
            chunk_places[i] = places[start + i], chunk_charges[i] = charges[start + i];
        __syncthreads();
#pragma unroll unrolled
        for (int i = 0; i < CHUNK / SPLIT; i++)
#pragma unroll
            for (int e = 0; e < EACH; e++) {
                const int other = threadIdx.y * (CHUNK / SPLIT) + i;
                const float distance = own[e] - chunk_places[other];
                sums[e] += chunk_charges[other] * rsqrtf(distance * distance + 1);
            }
        __syncthreads();
    }
    for (int e = 0; e < EACH; e++) {
        parts[threadIdx.y][threadIdx.x] = sums[e];
        __syncthreads();
        float total = 0;
        for (int part = 0; part < SPLIT; part++) total += parts[part][threadIdx.x];
        if (threadIdx.y == 0) out[first + e * THREADS] = total;
        __syncthreads();
    }
}
