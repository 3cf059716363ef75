// The implicit GEMM on NVIDIA's matrix instructions (sm_80 on), for 16-bit operands whose contiguous index
// comes in aligned runs of 8. A block computes a BM x BN tile with WM x WN warps, and keeps STAGES tiles of
// BK terms in flight.

const int THREADS = 32 * WM * WN;
const int M_FRAGMENTS = BM / WM / 16, N_FRAGMENTS = BN / WN / 8;
// Where A is contiguous along k, a run of 8 terms lies along the channel and is located once.
const int RUN = A_K_FAST ? 8 : 1, SPAN = THREADS * RUN / BK;

// A ROWS x BK tile in shared memory, contiguous as the operand is. Lines are padded against bank conflicts.
template <int ROWS, bool K_FAST> struct Tile {
    static const int LINE = (K_FAST ? BK : ROWS) + 8, SIZE = (K_FAST ? ROWS : BK) * LINE;
    static const int RUNS = ROWS * BK / 8, LOADS = (RUNS + THREADS - 1) / THREADS;

    static __device__ int at(int row, int k) { return K_FAST ? row * LINE + k : k * LINE + row; }

    // Where a thread's i-th run of 8 begins.
    static __device__ bool run(int i, int& row, int& k) {
        const int index = threadIdx.x + i * THREADS, per_line = (K_FAST ? BK : ROWS) / 8;
        row = K_FAST ? index / per_line : index % per_line * 8, k = K_FAST ? index % per_line * 8 : index / per_line;
        return RUNS % THREADS == 0 || index < RUNS;
    }

    // Loads four 8 x 8 blocks into a warp's registers. Each group of 8 lanes gives the addresses of one block's lines.
    static __device__ void load(unsigned* out, const T* tile, int row, int k) {
        const int line = threadIdx.x % 8;
        unsigned address = __cvta_generic_to_shared(tile + (K_FAST ? at(row + line, k) : at(row, k + line)));
        if (K_FAST)
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3]) : "r"(address));
        else
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3]) : "r"(address));
    }
};
typedef Tile<BM, A_K_FAST> TileA;
typedef Tile<BN, B_K_FAST> TileB;

// Starts copying 16 bytes into shared memory. If `valid` is false, it writes 16 bytes of zeros instead.
__device__ inline void copy_async(T* to, const T* from, bool valid) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"((unsigned)__cvta_generic_to_shared(to)), "l"(from), "r"(valid ? 16 : 0));
}

#if DTYPE == 1
#define MMA_TYPES "f16.f16"
#else
#define MMA_TYPES "bf16.bf16"
#endif
__device__ inline void multiply_add(float* c, const unsigned* a, const unsigned* b) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." MMA_TYPES ".f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

struct __align__(4) Pair { T first, second; };

extern "C" __global__ void __launch_bounds__(THREADS) gemm(const Gemm p) {
    extern __shared__ uint4 memory[];
    __shared__ Place m_place[BM], k_place[2 * THREADS];
    __shared__ int m_offset[BM], k_offset[2 * THREADS];

    const int columns = (p.n + BN - 1) / BN;
    const int m0 = blockIdx.x / columns * BM, n0 = blockIdx.x % columns * BN;
    const int k0 = blockIdx.y * p.k_per_split, k_end = min(k0 + p.k_per_split, p.k.count);
    const int tiles = (k_end - k0 + BK - 1) / BK;
    const T *a = p.a + (int)blockIdx.z * p.a_group, *b = p.b + (int)blockIdx.z * p.b_group;
    const int lane = threadIdx.x % 32, warp_m = threadIdx.x / 32 / WN * (BM / WM), warp_n = threadIdx.x / 32 % WN * (BN / WN);

    auto stage = [&](int tile) { return (T*)memory + tile % STAGES * (TileA::SIZE + TileB::SIZE); };
    // Locating is a long chain of divisions, so all threads do it together, for SPAN tiles at a time.
    auto locate_tiles = [&](int first) {
        const int slot = first / SPAN % 2 * THREADS + threadIdx.x;
        locate(p.k, k0 + first * BK + threadIdx.x * RUN, k_end, k_place[slot], k_offset[slot]);
    };
    for (int m = threadIdx.x; m < BM; m += THREADS) locate(p.m, m0 + m, p.m.count, m_place[m], m_offset[m]);
    locate_tiles(0);
    __syncthreads();

    Place rows[TileA::LOADS];
#pragma unroll
    for (int i = 0, row, k; i < TileA::LOADS; i++)
        if (TileA::run(i, row, k)) rows[i] = m_place[row];
    auto fetch = [&](int tile) {
        if (tile < tiles) {
            T *a_tile = stage(tile), *b_tile = a_tile + TileA::SIZE;
            const int slot = tile % (2 * SPAN) * (BK / RUN);
#pragma unroll
            for (int i = 0, row, k; i < TileA::LOADS; i++) {
                if (!TileA::run(i, row, k)) continue;
                const Place along_k = k_place[slot + k / RUN];
                const bool valid = inside(p, rows[i], along_k);
                copy_async(a_tile + TileA::at(row, k), a + (valid ? rows[i].a + along_k.a : 0), valid);
            }
#pragma unroll
            for (int i = 0, row, k; i < TileB::LOADS; i++) {
                if (!TileB::run(i, row, k)) continue;
                const int offset = k_offset[slot + k / RUN], within = k % RUN * p.k.digits[0].other;
                const bool valid = offset >= 0 && n0 + row < p.n;
                copy_async(b_tile + TileB::at(row, k), b + (valid ? offset + within + (n0 + row) * p.b_step : 0), valid);
            }
            if ((tile + 1) % SPAN == 0) locate_tiles(tile + 1);
        }
        asm volatile("cp.async.commit_group;");
    };
    for (int tile = 0; tile < STAGES - 1; tile++) {
        if (tile) __syncthreads();
        fetch(tile);
    }

    float sums[M_FRAGMENTS][N_FRAGMENTS][4] = {};
    for (int tile = 0; tile < tiles; tile++) {
        asm volatile("cp.async.wait_group %0;" :: "n"(STAGES - 2) : "memory");
        __syncthreads();
        fetch(tile + STAGES - 1);
        const T *a_tile = stage(tile), *b_tile = a_tile + TileA::SIZE;
#pragma unroll
        for (int k = 0; k < BK; k += 16) {
            unsigned a_part[M_FRAGMENTS][4], b_part[N_FRAGMENTS / 2][4];
#pragma unroll
            for (int i = 0; i < M_FRAGMENTS; i++)
                TileA::load(a_part[i], a_tile, warp_m + i * 16 + lane / 8 % 2 * 8, k + lane / 16 * 8);
#pragma unroll
            for (int j = 0; j < N_FRAGMENTS / 2; j++)
                TileB::load(b_part[j], b_tile, warp_n + j * 16 + lane / 16 * 8, k + lane / 8 % 2 * 8);
#pragma unroll
            for (int i = 0; i < M_FRAGMENTS; i++)
#pragma unroll
                for (int j = 0; j < N_FRAGMENTS; j++) multiply_add(sums[i][j], a_part[i], b_part[j / 2] + j % 2 * 2);
        }
    }

    // Whole lines of C go out through shared memory, 16 bytes at a time.
    const bool by_lines = C_N_FAST && !p.partial;
    const int c_base = (int)blockIdx.z * p.c_group;
    T* c_tile = (T*)memory;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 2 * M_FRAGMENTS; i++) {
        const int m = warp_m + i * 8 + lane / 4;
#pragma unroll
        for (int j = 0; j < N_FRAGMENTS; j++) {
            const int n = warp_n + j * 8 + lane % 4 * 2;
            const float first = sums[i / 2][j][i % 2 * 2], second = sums[i / 2][j][i % 2 * 2 + 1];
            if (by_lines) {
                Pair pair;
                narrow(first, pair.first), narrow(second, pair.second);
                *(Pair*)(c_tile + m * (BN + 8) + n) = pair;
            } else if (m_offset[m] >= 0 && n0 + n < p.n) {
                const int offset = c_base + m_offset[m] + (n0 + n) * p.c_step;
                store(p, offset, first), store(p, offset + p.c_step, second);
            }
        }
    }
    if (!by_lines) return;
    __syncthreads();
    for (int run = threadIdx.x; run < BM * BN / 8; run += THREADS) {
        const int m = run / (BN / 8), n = run % (BN / 8) * 8;
        if (m_offset[m] >= 0 && n0 + n < p.n)
            *(uint4*)(p.c + c_base + m_offset[m] + n0 + n) = *(const uint4*)(c_tile + m * (BN + 8) + n);
    }
}
