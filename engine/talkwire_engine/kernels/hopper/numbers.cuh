// bfloat16 and its conversions. CUDA's own headers are not included, since users have no CUDA toolkit.

typedef unsigned short bf16;

#define INLINE __device__ __forceinline__

INLINE float widen(bf16 x) { return __uint_as_float(unsigned(x) << 16); }

INLINE unsigned narrow_pair(float low, float high) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

INLINE bf16 narrow(float x) { return bf16(narrow_pair(x, 0)); }

// Sixteen bytes of bfloat16, widened.
struct Eight {
  float at[8];

  INLINE explicit Eight(uint4 packed) {
    const unsigned pairs[4] = {packed.x, packed.y, packed.z, packed.w};
#pragma unroll
    for (int i = 0; i < 8; i++) at[i] = __uint_as_float(i % 2 ? pairs[i / 2] & 0xffff0000 : pairs[i / 2] << 16);
  }

  INLINE uint4 packed() const {
    return {narrow_pair(at[0], at[1]), narrow_pair(at[2], at[3]), narrow_pair(at[4], at[5]), narrow_pair(at[6], at[7])};
  }

  INLINE float dot(const Eight& other) const {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < 8; i++) sum += at[i] * other.at[i];
    return sum;
  }
};

INLINE uint4 load(const bf16* source) { return __ldg((const uint4*)source); }
