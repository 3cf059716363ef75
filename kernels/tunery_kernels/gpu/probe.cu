// A kernel with a known answer that keeps the memory, the integer units and the floating-point units busy.

struct Probe {
    const unsigned* words;
    unsigned* sum;
    long long count;
    unsigned factor, rounds;
    float one;  // an argument, so that the compiler cannot work the loop out
    int padding;
};

extern "C" __global__ void __launch_bounds__(256) probe(Probe p) {
    unsigned sum = 0;
    for (long long i = blockIdx.x * 256 + threadIdx.x; i < p.count; i += gridDim.x * 256) {
        unsigned word = p.words[i] + (unsigned)i;
        float steps = word & 1;
        for (unsigned round = 0; round < p.rounds; round++) {
            word = word * p.factor + 1;
            steps = steps * p.one + p.one;
        }
        sum += word + (unsigned)steps;
    }
    atomicAdd(p.sum, sum);
}
