// The parts of Qwen3's attention. A team of 16 threads holds one head, with 8 channels in each thread.

#include "numbers.cuh"

constexpr int KV_HEADS = 8, GROUP = 2, HEAD = 128, PAGE = 16;
constexpr int QUERIES = KV_HEADS * GROUP * HEAD, QKV = QUERIES + 2 * KV_HEADS * HEAD;

INLINE int team() { return threadIdx.x / 16; }
INLINE int channel() { return threadIdx.x % 16 * 8; }

template <int LANES>
INLINE float sum_over(float x) {
#pragma unroll
  for (int distance = 1; distance < LANES; distance *= 2) x += __shfl_xor_sync(~0u, x, distance);
  return x;
}

// Channels half a head apart turn together, and those are 8 lanes apart. `rotation` is cosines and then sines.
INLINE uint4 norm_and_rotate(uint4 head, uint4 packed_gain, const float* rotation, float eps) {
  Eight x(head);
  const Eight gain(packed_gain);
  const float4* table = (const float4*)(rotation + channel() % (HEAD / 2));
  const float4 turns[4] = {__ldg(table), __ldg(table + 1), __ldg(table + HEAD / 8), __ldg(table + HEAD / 8 + 1)};
  const float *cosines = &turns[0].x, *sines = &turns[2].x;
  const float scale = rsqrtf(sum_over<16>(x.dot(x)) / HEAD + eps);
#pragma unroll
  for (int i = 0; i < 8; i++) {
    const float own = x.at[i] * scale * gain.at[i], partner = __shfl_xor_sync(~0u, own, 8);
    x.at[i] = own * cosines[i] + (channel() < HEAD / 2 ? -partner : partner) * sines[i];
  }
  return x.packed();
}

// A running softmax for the queries of one KV head. Both teams of a warp must call `add` together.
struct Softmax {
  float peaks[GROUP] = {-3e38f, -3e38f}, masses[GROUP] = {}, mixed[GROUP][8] = {};

  // Takes in the first `seen` of COUNT positions. The others' keys and values must be finite.
  template <int COUNT>
  INLINE void add(const uint4* queries, const uint4* keys, const uint4* values, int seen) {
    float weights[GROUP][COUNT];
#pragma unroll
    for (int head = 0; head < GROUP; head++) {
      float peak = peaks[head];
#pragma unroll
      for (int i = 0; i < COUNT; i++) {
        weights[head][i] = sum_over<16>(Eight(queries[head]).dot(Eight(keys[i]))) * rsqrtf(HEAD);
        if (i < seen) peak = fmaxf(peak, weights[head][i]);
      }
      const float fade = __expf(peaks[head] - peak);
      peaks[head] = peak, masses[head] *= fade;
#pragma unroll
      for (int c = 0; c < 8; c++) mixed[head][c] *= fade;
#pragma unroll
      for (int i = 0; i < COUNT; i++) masses[head] += weights[head][i] = i < seen ? __expf(weights[head][i] - peak) : 0;
    }
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
      const Eight value(values[i]);
#pragma unroll
      for (int each = 0; each < GROUP * 8; each++) mixed[each / 8][each % 8] += weights[each / 8][i] * value.at[each % 8];
    }
  }
};
