// C = A B for square matrices whose size the tiles divide. A block of block_size_x by block_size_y threads
// walks along k in steps of TILE_K, and each thread keeps TILE_Y by TILE_X elements of C.

#define ROWS (block_size_y * TILE_Y)
#define COLUMNS (block_size_x * TILE_X)
#define THREADS (block_size_x * block_size_y)

extern "C" __global__ void __launch_bounds__(THREADS) gemm(float* c, const float* a, const float* b, int size) {
    __shared__ float a_tile[TILE_K][ROWS + PAD], b_tile[TILE_K][COLUMNS];
    const int thread = threadIdx.y * block_size_x + threadIdx.x, row = blockIdx.y * ROWS, column = blockIdx.x * COLUMNS;
    float sums[TILE_Y][TILE_X] = {};

    for (int k = 0; k < size; k += TILE_K) {
        for (int i = thread; i < ROWS * TILE_K; i += THREADS)
            a_tile[i % TILE_K][i / TILE_K] = a[(row + i / TILE_K) * size + k + i % TILE_K];
        for (int i = thread; i < COLUMNS * TILE_K; i += THREADS)
            b_tile[i / COLUMNS][i % COLUMNS] = b[(k + i / COLUMNS) * size + column + i % COLUMNS];
        __syncthreads();
#pragma unroll
        for (int step = 0; step < TILE_K; step++)
#pragma unroll
            for (int y = 0; y < TILE_Y; y++)
#pragma unroll
                for (int x = 0; x < TILE_X; x++)
                    sums[y][x] += a_tile[step][threadIdx.y * TILE_Y + y] * b_tile[step][x * block_size_x + threadIdx.x];
        __syncthreads();
    }
    for (int y = 0; y < TILE_Y; y++)
        for (int x = 0; x < TILE_X; x++)
            c[(row + threadIdx.y * TILE_Y + y) * size + column + x * block_size_x + threadIdx.x] = sums[y][x];
}
