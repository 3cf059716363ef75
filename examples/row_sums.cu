// Sums each row of a matrix. THREADS threads share a row, a block has ROWS rows, and a step reads UNROLL elements.

extern "C" __global__ void row_sums(float* sums, const float* matrix, int rows, int columns) {
    __shared__ float partial[ROWS][THREADS];
    const int row = blockIdx.x * ROWS + threadIdx.y, lane = threadIdx.x;
    float sum = 0;
    if (row < rows)
#pragma unroll (UNROLL)
        for (int column = lane; column < columns; column += THREADS) sum += matrix[(long long)row * columns + column];
    partial[threadIdx.y][lane] = sum;
    for (int half = THREADS / 2; half > 0; half /= 2) {
        __syncthreads();
        if (lane < half) partial[threadIdx.y][lane] += partial[threadIdx.y][lane + half];
    }
    if (lane == 0 && row < rows) sums[row] = partial[threadIdx.y][0];
}
