// Element types for hiprtc and NVRTC alike, without the vendors' headers. DTYPE picks T.

struct fp16 { unsigned short bits; };
struct bf16 { unsigned short bits; };

__device__ inline float widen(float value) { return value; }
__device__ inline void narrow(float value, float& out) { out = value; }

__device__ inline float widen(bf16 value) { return __uint_as_float((unsigned)value.bits << 16); }
__device__ inline void narrow(float value, bf16& out) {
    unsigned bits = __float_as_uint(value);
    out.bits = value != value ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;  // to nearest, ties to even
}

#ifdef __CUDA_ARCH__
__device__ inline float widen(fp16 value) {
    float out;
    asm("cvt.f32.f16 %0, %1;" : "=f"(out) : "h"(value.bits));
    return out;
}
__device__ inline void narrow(float value, fp16& out) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(out.bits) : "f"(value)); }
#else
__device__ inline float widen(fp16 value) { return __builtin_bit_cast(_Float16, value.bits); }
__device__ inline void narrow(float value, fp16& out) { out.bits = __builtin_bit_cast(unsigned short, (_Float16)value); }
#endif

#if DTYPE == 1
typedef fp16 T;
#elif DTYPE == 2
typedef bf16 T;
#else
typedef float T;
#endif
