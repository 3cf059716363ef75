// A TAPS by TAPS filter over a square image of SIDE + TAPS - 1. Each thread gives TILE_Y by TILE_X outputs.
// With STAGED, a block first copies its part of the image to shared memory, with PAD more floats in each row.

#define TAPS 9
#define ROWS (BLOCK_Y * TILE_Y)
#define COLUMNS (BLOCK_X * TILE_X)

extern "C" __global__ void __launch_bounds__(BLOCK_X* BLOCK_Y)
    stencil(float* out, const float* image, const float* filter, int side) {
    __shared__ float weights[TAPS * TAPS];
    const int thread = threadIdx.y * BLOCK_X + threadIdx.x, top = blockIdx.y * ROWS, left = blockIdx.x * COLUMNS;
    const int width = side + TAPS - 1;
    for (int i = thread; i < TAPS * TAPS; i += BLOCK_X * BLOCK_Y) weights[i] = filter[i];
#if STAGED
    __shared__ float part[ROWS + TAPS - 1][COLUMNS + TAPS - 1 + PAD];
    for (int y = threadIdx.y; y < ROWS + TAPS - 1; y += BLOCK_Y)
        for (int x = threadIdx.x; x < COLUMNS + TAPS - 1; x += BLOCK_X) part[y][x] = image[(top + y) * width + left + x];
#define PIXEL(y, x) part[y][x]
#else
#define PIXEL(y, x) image[(top + (y)) * width + left + (x)]
#endif
    __syncthreads();

    float sums[TILE_Y][TILE_X] = {};
#pragma unroll 1
    for (int u = 0; u < TAPS; u++)
#pragma unroll
        for (int v = 0; v < TAPS; v++)
#pragma unroll
            for (int y = 0; y < TILE_Y; y++)
#pragma unroll
                for (int x = 0; x < TILE_X; x++)
                    sums[y][x] += weights[u * TAPS + v] * PIXEL(threadIdx.y * TILE_Y + y + u, threadIdx.x * TILE_X + x + v);
    for (int y = 0; y < TILE_Y; y++)
        for (int x = 0; x < TILE_X; x++)
            out[(top + threadIdx.y * TILE_Y + y) * side + left + threadIdx.x * TILE_X + x] = sums[y][x];
}
