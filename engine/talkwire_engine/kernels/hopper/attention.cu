// Qwen3's attention for many rows: head norms, rotation, the cache append and attention, for one row a block.
//
// With two queries to a KV head, a matrix product would be nearly all padding, so plain arithmetic does it, as fast as
// the cache can be read. Eight teams take the eight KV heads, and so read each position's 2 KiB together.
// A long context is shared out between SPLITS such sets of teams. SPLITS is defined by the caller.

#include "heads.cuh"

constexpr int SET_THREADS = KV_HEADS * 16;
constexpr int AT_ONCE = 4;  // positions that a team loads together; they lie in one page

// A row reads the keys that other rows of its slot append, so such rows need one launch for each of the two.
extern "C" __global__ void __launch_bounds__(SPLITS * SET_THREADS, 6 / SPLITS)
attend(const bf16* qkv, bf16* result, const long long* slots, const long long* positions, bf16* keys, bf16* values,
       const long long* page_table, const float* rotations, const bf16* head_norms, int page_table_width, float eps,
       int appends, int reads) {
  const int row = blockIdx.x, kv_head = team() % KV_HEADS, split = team() / KV_HEADS;
  const int position = positions[row];
  const long long* pages = page_table + slots[row] * page_table_width;
  const auto cell = [&](int at) { return ((pages[at / PAGE] * PAGE + at % PAGE) * KV_HEADS + kv_head) * HEAD + channel(); };
  const float* rotation = rotations + position * HEAD;
  qkv += (long long)row * QKV + channel();

  uint4 queries[GROUP];
#pragma unroll
  for (int head = 0; head < GROUP; head++)
    queries[head] = norm_and_rotate(load(qkv + (kv_head * GROUP + head) * HEAD), load(head_norms + channel()), rotation, eps);

  Softmax softmax;
  if (appends && split == 0) {
    const uint4 key = norm_and_rotate(load(qkv + QUERIES + kv_head * HEAD), load(head_norms + HEAD + channel()), rotation, eps);
    const uint4 value = load(qkv + QUERIES + (KV_HEADS + kv_head) * HEAD);
    *(uint4*)(keys + cell(position)) = key, *(uint4*)(values + cell(position)) = value;
    softmax.add<1>(queries, &key, &value, 1);
  }
  if (!reads) return;

  const int cached = position + !appends;
  for (int start = split * AT_ONCE; start < cached; start += SPLITS * AT_ONCE) {
    uint4 some_keys[AT_ONCE], some_values[AT_ONCE];
    const long long first = cell(start);
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++) {
      const long long place = first + min(i, cached - 1 - start) * KV_HEADS * HEAD;  // past the end, the last one again
      some_keys[i] = __ldcg((const uint4*)(keys + place)), some_values[i] = __ldcg((const uint4*)(values + place));
    }
    softmax.add<AT_ONCE>(queries, some_keys, some_values, cached - start);
  }

#if SPLITS > 1
  __shared__ float memory[(SPLITS - 1) * SET_THREADS * sizeof(Softmax) / 4];
  Softmax* others = (Softmax*)memory;
  if (split) others[threadIdx.x - SET_THREADS] = softmax;
  __syncthreads();
  if (split) return;
  for (int other = 0; other < SPLITS - 1; other++) softmax.join(others[other * SET_THREADS + threadIdx.x]);
#endif
#pragma unroll
  for (int head = 0; head < GROUP; head++) {
    Eight mean(uint4{});
#pragma unroll
    for (int c = 0; c < 8; c++) mean.at[c] = __fdividef(softmax.mixed[head][c], softmax.masses[head]);
    *(uint4*)(result + (long long)row * QUERIES + (kv_head * GROUP + head) * HEAD + channel()) = mean.packed();
  }
}
