// The portable implicit GEMM. A block computes a BM x BN tile, BK terms at a time, and a thread TM x TN of it.
// A_K_FAST, B_K_FAST and C_N_FAST say along which index each operand is contiguous. Neighbouring threads take
// neighbours along that index.

const int THREADS = BM / TM * (BN / TN);
const int A_LOADS = (BM * BK + THREADS - 1) / THREADS, B_LOADS = (BN * BK + THREADS - 1) / THREADS;

// Sets `row` and `k` to the i-th element that this thread loads of a ROWS x BK tile. False if it has no i-th.
template <int ROWS, bool K_FAST> __device__ inline bool element(int i, int& row, int& k) {
    int at = threadIdx.x + i * THREADS;
    row = K_FAST ? at / BK : at % ROWS, k = K_FAST ? at % BK : at / ROWS;
    return ROWS * BK % THREADS == 0 || at < ROWS * BK;
}

// A thread's values lie in runs of four that are spread over the tile, which avoids bank conflicts.
template <int ROWS, int OWN> __device__ inline int spread(int thread, int i) {
    return i / 4 * (ROWS / OWN * 4) + thread * 4 + i % 4;
}

extern "C" __global__ void __launch_bounds__(THREADS) gemm(const Gemm p) {
    __shared__ __align__(16) float a_tile[BK][BM + 4];
    __shared__ __align__(16) float b_tile[BK][BN + 4];
    __shared__ Place m_place[BM], k_place[2][BK];
    __shared__ int m_offset[BM], k_offset[2][BK];

    const int columns = (p.n + BN - 1) / BN;
    const int m0 = blockIdx.x / columns * BM, n0 = blockIdx.x % columns * BN;
    const int k0 = blockIdx.y * p.k_per_split, k_end = min(k0 + p.k_per_split, p.k.count);
    const int tiles = (k_end - k0 + BK - 1) / BK;
    const T *a = p.a + (int)blockIdx.z * p.a_group, *b = p.b + (int)blockIdx.z * p.b_group;
    const int thread_m = C_N_FAST ? threadIdx.x / (BN / TN) : threadIdx.x % (BM / TM);
    const int thread_n = C_N_FAST ? threadIdx.x % (BN / TN) : threadIdx.x / (BM / TM);

    auto locate_tile = [&](int tile) {
        for (int k = threadIdx.x; k < BK; k += THREADS)
            locate(p.k, k0 + tile * BK + k, k_end, k_place[tile % 2][k], k_offset[tile % 2][k]);
    };
    T a_next[A_LOADS], b_next[B_LOADS];
    auto fetch = [&](int tile) {
        int row, k;
#pragma unroll
        for (int i = 0; i < A_LOADS; i++) {
            if (!element<BM, A_K_FAST>(i, row, k)) continue;
            const Place along_m = m_place[row], along_k = k_place[tile % 2][k];
            a_next[i] = inside(p, along_m, along_k) ? a[along_m.a + along_k.a] : T{};
        }
#pragma unroll
        for (int i = 0; i < B_LOADS; i++) {
            if (!element<BN, B_K_FAST>(i, row, k)) continue;
            const int offset = k_offset[tile % 2][k];
            b_next[i] = offset >= 0 && n0 + row < p.n ? b[offset + (n0 + row) * p.b_step] : T{};
        }
    };

    for (int m = threadIdx.x; m < BM; m += THREADS) locate(p.m, m0 + m, p.m.count, m_place[m], m_offset[m]);
    locate_tile(0);
    __syncthreads();
    fetch(0);

    float sums[TM][TN] = {};
    for (int tile = 0; tile < tiles; tile++) {
        int row, k;
#pragma unroll
        for (int i = 0; i < A_LOADS; i++)
            if (element<BM, A_K_FAST>(i, row, k)) a_tile[k][row] = widen(a_next[i]);
#pragma unroll
        for (int i = 0; i < B_LOADS; i++)
            if (element<BN, B_K_FAST>(i, row, k)) b_tile[k][row] = widen(b_next[i]);
        locate_tile(tile + 1);
        __syncthreads();
        fetch(tile + 1);  // in flight while this tile is multiplied
#pragma unroll
        for (int step = 0; step < BK; step++) {
            float column[TM], line[TN];
#pragma unroll
            for (int i = 0; i < TM; i++) column[i] = a_tile[step][spread<BM, TM>(thread_m, i)];
#pragma unroll
            for (int j = 0; j < TN; j++) line[j] = b_tile[step][spread<BN, TN>(thread_n, j)];
#pragma unroll
            for (int i = 0; i < TM; i++)
#pragma unroll
                for (int j = 0; j < TN; j++) sums[i][j] += column[i] * line[j];
        }
        __syncthreads();
    }

#pragma unroll
    for (int i = 0; i < TM; i++) {
        const int offset = m_offset[spread<BM, TM>(thread_m, i)];
#pragma unroll
        for (int j = 0; j < TN; j++) {
            const int n = n0 + spread<BN, TN>(thread_n, j);
            if (offset >= 0 && n < p.n) store(p, (int)blockIdx.z * p.c_group + offset + n * p.c_step, sums[i][j]);
        }
    }
}
