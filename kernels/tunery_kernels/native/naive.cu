// Direct convolution with one thread for each output element. Any strides; OP is 0, 1 or 2 for y, dx or dw.

struct Naive {
    T *x, *w, *y;
    long long x_stride[5], w_stride[5], y_stride[5];
    long long count;
    int dims[5];   // of the output
    int order[5];  // its axes from the fastest to the slowest, so that neighbouring threads write neighbours
    int n, c, k;   // channels are those of one group
    int image[3], filter[3], out[3], pad[3], stride[3], dilation[3];
};

__device__ inline long long offset(const long long* stride, int a, int b, int d, int h, int w) {
    return a * stride[0] + b * stride[1] + d * stride[2] + h * stride[3] + w * stride[4];
}

// The image position that an output position and a tap meet, or -1.
__device__ inline int image_at(const Naive& p, int axis, int out, int tap) {
    long long at = (long long)out * p.stride[axis] + (long long)tap * p.dilation[axis] - p.pad[axis];
    return at >= 0 && at < p.image[axis] ? at : -1;
}

// The output position that meets an image position through a tap, or -1.
__device__ inline int out_at(const Naive& p, int axis, int image, int tap) {
    int at = image + p.pad[axis] - tap * p.dilation[axis];
    return at >= 0 && at % p.stride[axis] == 0 && at / p.stride[axis] < p.out[axis] ? at / p.stride[axis] : -1;
}

extern "C" __global__ void __launch_bounds__(128) naive(Naive p) {
    for (long long index = blockIdx.x * 128ll + threadIdx.x; index < p.count; index += gridDim.x * 128ll) {
        int at[5];
        long long rest = index;
        for (int i = 0; i < 5; i++) at[p.order[i]] = rest % p.dims[p.order[i]], rest /= p.dims[p.order[i]];
        const int* span = OP == 2 ? p.out : p.filter;
        float sum = 0;
        for (int u = 0; u < span[0]; u++) for (int v = 0; v < span[1]; v++) for (int t = 0; t < span[2]; t++) {
#if OP == 0
            int d = image_at(p, 0, at[2], u), h = image_at(p, 1, at[3], v), w = image_at(p, 2, at[4], t);
            const T* a = p.x + offset(p.x_stride, at[0], at[1] / p.k * p.c, d, h, w);
            const T* b = p.w + offset(p.w_stride, at[1], 0, u, v, t);
            long long a_step = p.x_stride[1], b_step = p.w_stride[1], terms = p.c;
#elif OP == 1
            int d = out_at(p, 0, at[2], u), h = out_at(p, 1, at[3], v), w = out_at(p, 2, at[4], t);
            const T* a = p.y + offset(p.y_stride, at[0], at[1] / p.c * p.k, d, h, w);
            const T* b = p.w + offset(p.w_stride, at[1] / p.c * p.k, at[1] % p.c, u, v, t);
            long long a_step = p.y_stride[1], b_step = p.w_stride[0], terms = p.k;
#else
            int d = image_at(p, 0, u, at[2]), h = image_at(p, 1, v, at[3]), w = image_at(p, 2, t, at[4]);
            const T* a = p.x + offset(p.x_stride, 0, at[0] / p.k * p.c + at[1], d, h, w);
            const T* b = p.y + offset(p.y_stride, 0, at[0], u, v, t);
            long long a_step = p.x_stride[0], b_step = p.y_stride[0], terms = p.n;
#endif
            if ((d | h | w) < 0) continue;
            float part = 0;
            for (int i = 0; i < terms; i++) part += widen(a[i * a_step]) * widen(b[i * b_step]);
            sum += part;
        }
        const long long* stride = OP == 0 ? p.y_stride : OP == 1 ? p.x_stride : p.w_stride;
        narrow(sum, (OP == 0 ? p.y : OP == 1 ? p.x : p.w)[offset(stride, at[0], at[1], at[2], at[3], at[4])]);
    }
}
