// Qwen3's attention over one page, as in its code predictor, with its norms, rotation and append. A block takes a row.
//
// With two queries to a KV head, a matrix product would be nearly all padding, so plain arithmetic does it, as fast as
// the cache can be read. Eight teams take the eight KV heads, and so read each position's 2 KiB together.

#include "heads.cuh"

constexpr int THREADS = KV_HEADS * 16;
constexpr int AT_ONCE = 4;  // positions that a team loads together

// A row reads the keys that other rows of its slot append, so such rows need one launch for each of the two.
extern "C" __global__ void __launch_bounds__(THREADS, 6)
attend(const bf16* qkv, bf16* result, const long long* slots, const long long* positions, bf16* keys, bf16* values,
       const long long* page_table, const float* rotations, const bf16* head_norms, float eps, int appends, int reads) {
  const int row = blockIdx.x, kv_head = team();
  const int position = positions[row];
  const long long first_cell = (page_table[slots[row]] * PAGE * KV_HEADS + kv_head) * HEAD + channel();
  const auto cell = [&](int at) { return first_cell + at * KV_HEADS * HEAD; };
  const float* rotation = rotations + position * HEAD;
  qkv += (long long)row * QKV + channel();

  uint4 queries[GROUP];
#pragma unroll
  for (int head = 0; head < GROUP; head++)
    queries[head] = norm_and_rotate(load(qkv + (kv_head * GROUP + head) * HEAD), load(head_norms + channel()), rotation, eps);

  Softmax softmax;
  if (appends) {
    const uint4 key = norm_and_rotate(load(qkv + QUERIES + kv_head * HEAD), load(head_norms + HEAD + channel()), rotation, eps);
    const uint4 value = load(qkv + QUERIES + (KV_HEADS + kv_head) * HEAD);
    *(uint4*)(keys + cell(position)) = key, *(uint4*)(values + cell(position)) = value;
    softmax.add<1>(queries, &key, &value, 1);
  }
  if (!reads) return;

  const int cached = position + !appends;
  for (int start = 0; start < cached; start += AT_ONCE) {
    uint4 some_keys[AT_ONCE], some_values[AT_ONCE];
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++) {
      const long long place = cell(min(start + i, cached - 1));  // past the end, the last one again
      some_keys[i] = __ldcg((const uint4*)(keys + place)), some_values[i] = __ldcg((const uint4*)(values + place));
    }
    softmax.add<AT_ONCE>(queries, some_keys, some_values, cached - start);
  }

#pragma unroll
  for (int head = 0; head < GROUP; head++) {
    Eight mean(uint4{});
#pragma unroll
    for (int c = 0; c < 8; c++) mean.at[c] = __fdividef(softmax.mixed[head][c], softmax.masses[head]);
    *(uint4*)(result + (long long)row * QUERIES + (kv_head * GROUP + head) * HEAD + channel()) = mean.packed();
  }
}
