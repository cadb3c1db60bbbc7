// All layers of a Qwen3 transformer, for up to 16 rows, in one launch.
//
// With so few rows a layer is only the reading of its weights, and separate kernels leave the memory idle between
// them. Here each of 128 blocks owns 1/128 of every matrix's outputs, and keeps copying its next weights into a ring in
// shared memory, even while it waits for the other blocks. A layer has five phases, each of which needs all of the last:
//
//   norm and QKV | attention | output, added to x | norm, gate, up and SwiGLU | down, added to x
//
// There is no barrier between them. Each result has a place of its own, which the caller has filled with UNWRITTEN, and
// a reader loads it until none of that is left. This takes one trip through L2, where a barrier takes three.
// The launch is cooperative, so all blocks are resident together and no wait can deadlock.
// WIDTH and INNER are defined by the caller.

#include "heads.cuh"

constexpr int BLOCKS = 128, WARPS = 16, THREADS = 32 * WARPS, MAX_ROWS = 16, MAX_LAYERS = 32;

// A tile is 8 outputs. A piece is 512 inputs of one tile, which is 16 bytes for each thread.
constexpr int TILE = 8, CHUNK = 512, RING = 12;
// A block's memory requests are served in order, so its last few fetches are put off until it has sent its results.
constexpr int PUT_OFF = 6;
constexpr int QKV_TILES = QKV / BLOCKS / TILE, X_TILES = WIDTH / BLOCKS / TILE;
constexpr int GATE_TILES = 3, MLP_TILES = 2 * GATE_TILES, MLP_ROUNDS = INNER / BLOCKS / TILE / GATE_TILES;
// The pieces of a layer, in the order in which they are used.
constexpr int OUT_START = QKV_TILES * WIDTH / CHUNK;
constexpr int MLP_START = OUT_START + X_TILES * QUERIES / CHUNK, MLP_ROUND_PIECES = MLP_TILES * WIDTH / CHUNK;
constexpr int DOWN_START = MLP_START + MLP_ROUNDS * MLP_ROUND_PIECES;
constexpr int LAYER_PIECES = DOWN_START + X_TILES * INNER / CHUNK;
static_assert(PUT_OFF <= RING && RING <= LAYER_PIECES, "the ring looks at most one layer ahead");

constexpr int TEAMS = THREADS / 16, TEAM_POSITIONS = 4;
constexpr bf16 UNWRITTEN = 0xffff;  // a NaN that `send` never writes

struct Layer {
  const bf16 *attention_norm, *qkv, *head_norms, *out, *mlp_norm, *gate_and_up, *down;
  bf16 *keys, *values;
};

struct Shared {
  uint4 ring[RING][THREADS];  // a thread reads only what it copied itself, so the ring needs no synchronisation
  union {
    float sums[WARPS][MLP_TILES][MAX_ROWS][TILE];  // each warp's part of a product
    float mixed[TEAMS][GROUP][HEAD];               // each team's part of attention
  };
  float squares[WARPS][MAX_ROWS];
  float peaks[TEAMS][GROUP], masses[TEAMS][GROUP];
  Layer layers[MAX_LAYERS];
};

INLINE unsigned multiply_pair(unsigned a, unsigned b) {
  asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

INLINE uint4 multiply(uint4 a, uint4 b) {
  return {multiply_pair(a.x, b.x), multiply_pair(a.y, b.y), multiply_pair(a.z, b.z), multiply_pair(a.w, b.w)};
}

// Results that pass between blocks

INLINE void send(bf16* target, float x) {
  asm volatile("st.relaxed.gpu.global.u16 [%0], %1;" ::"l"(target), "h"(bf16(min(narrow(x), UNWRITTEN - 1))) : "memory");
}

INLINE bool is_whole(uint4 x) {
  const unsigned most = __vmaxu2(__vmaxu2(x.x, x.y), __vmaxu2(x.z, x.w));
  return bf16(most) != UNWRITTEN && bf16(most >> 16) != UNWRITTEN;
}

// Waits for 16 bytes at each `source(i)`, all at once. A null source gives zeros.
template <int COUNT, typename Source>
INLINE void receive(uint4 (&x)[COUNT], Source source) {
  bool is_missing[COUNT], any_is_missing;
#pragma unroll
  for (int i = 0; i < COUNT; i++) x[i] = {}, is_missing[i] = source(i) != nullptr;
  do {
#pragma unroll
    for (int i = 0; i < COUNT; i++)
      if (is_missing[i])
        asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(x[i].x), "=r"(x[i].y), "=r"(x[i].z), "=r"(x[i].w) : "l"(source(i)) : "memory");
    any_is_missing = false;
#pragma unroll
    for (int i = 0; i < COUNT; i++) any_is_missing |= is_missing[i] = !is_whole(x[i]);
  } while (__any_sync(~0u, any_is_missing));
}

// Products. Every warp takes its own 32 of each 512 inputs, and the warps' sums are added in shared memory.

struct Products {
  Shared& shared;
  const int rows, layers;
  const float eps;
  int layer = 0;
  int oldest = 0, vacant = 0;  // the places in the ring of the next piece to be used, and of the next to be fetched

  static INLINE int lane_row() { return threadIdx.x % 32 / 4; }
  static INLINE int lane_input() { return threadIdx.x / 32 * 32 + threadIdx.x % 4 * 8; }

  static INLINE const bf16* address(const bf16* matrix, int inputs, int first_output, int chunk) {
    return matrix + ((first_output + lane_row()) * inputs + chunk * CHUNK + lane_input());
  }

  static INLINE const bf16* in_order(const bf16* matrix, int inputs, int tiles, int piece) {
    return address(matrix, inputs, (blockIdx.x * tiles + piece % tiles) * TILE, piece / tiles);
  }

  // `piece` is a constant once the loops are unrolled, so none of these branches is left.
  static INLINE const bf16* locate(const Layer& weights, int piece) {
    if (piece < OUT_START) return in_order(weights.qkv, WIDTH, QKV_TILES, piece);
    if (piece < MLP_START) return in_order(weights.out, QUERIES, X_TILES, piece - OUT_START);
    if (piece >= DOWN_START) return in_order(weights.down, INNER, X_TILES, piece - DOWN_START);
    const int round = (piece - MLP_START) / MLP_ROUND_PIECES, within = (piece - MLP_START) % MLP_ROUND_PIECES;
    const int tile = within % MLP_TILES, gate = ((blockIdx.x * MLP_ROUNDS + round) * GATE_TILES + tile % GATE_TILES) * TILE;
    return address(weights.gate_and_up, WIDTH, tile < GATE_TILES ? gate : INNER + gate, within / MLP_TILES);
  }

  // Starts copying a piece of this layer or the next. It is read once, so it should be the first to leave L2.
  INLINE void fetch(int piece) {
    const int from = layer + piece / LAYER_PIECES;
    if (from < layers) {
      const unsigned target = __cvta_generic_to_shared(&shared.ring[vacant][threadIdx.x]);
      unsigned long long read_once;
      asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(read_once));
      asm volatile("cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2;"
                   ::"r"(target), "l"(locate(shared.layers[from], piece % LAYER_PIECES)), "l"(read_once) : "memory");
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
    vacant = vacant + 1 == RING ? 0 : vacant + 1;
  }

  static INLINE constexpr int put_off(int pieces) { return pieces < PUT_OFF ? pieces : PUT_OFF; }

  // Makes the fetches that were put off by a product of so many pieces, which ended at `next_piece`.
  INLINE void catch_up(int pieces, int next_piece) {
#pragma unroll
    for (int behind = put_off(pieces); behind > 0; behind--) fetch(next_piece + RING - behind);
  }

  // The instruction takes a constant, which `pending` becomes once the loops are unrolled.
  template <int MOST = RING - 1>
  static INLINE void wait_for_all_but(int pending) {
    if (pending == MOST) asm volatile("cp.async.wait_group %0;" ::"n"(MOST) : "memory");
    else if constexpr (MOST > 0) wait_for_all_but<MOST - 1>(pending);
  }

  // Inputs and weights are dealt to the lanes in the same order, so it does not matter that it is not the MMA's own.
  static INLINE void mma(float (&sum)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3]) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
  }

  // Waits for `source`, and multiplies it by the next TILES tiles. Read the result with `sum`.
  // With NORMED the inputs are multiplied by `gain`, and the norm's scale is left to `scale`.
  // It first catches up with the fetches of the product before, which had `earlier_pieces`.
  template <int INPUTS, int TILES, bool NORMED>
  INLINE void run(int first_piece, int earlier_pieces, const bf16* source, const bf16* gain) {
    constexpr int CHUNKS = INPUTS / CHUNK, HELD = CHUNKS < 6 ? CHUNKS : 6;  // chunks of input in registers at a time
    constexpr int FETCHED_NOW = CHUNKS * TILES - put_off(CHUNKS * TILES);
    uint4 gains[HELD], inputs[2 * HELD];
    float sums[TILES][4] = {}, squares[2] = {};
#pragma unroll
    for (int chunk = 0; NORMED && chunk < HELD; chunk++) gains[chunk] = load(gain + chunk * CHUNK + lane_input());
    __syncthreads();  // the last results have been sent, and their sums are no longer needed
    catch_up(earlier_pieces, first_piece);
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
      if (chunk % HELD == 0)
        receive(inputs, [&](int i) {
          const int row = lane_row() + i % 2 * 8;
          return row < rows ? source + (row * INPUTS + lane_input()) + (chunk + i / 2) * CHUNK : nullptr;
        });
      uint4* x = &inputs[chunk % HELD * 2];
#pragma unroll
      for (int half = 0; NORMED && half < 2; half++) {
        squares[half] += Eight(x[half]).dot(Eight(x[half]));
        x[half] = multiply(x[half], gains[chunk % HELD]);
      }
#pragma unroll
      for (int tile = 0; tile < TILES; tile++) {
        const int piece = chunk * TILES + tile;
        wait_for_all_but(RING - 1 - max(piece - FETCHED_NOW, 0));
        const uint4 weights = shared.ring[oldest][threadIdx.x];
        oldest = oldest + 1 == RING ? 0 : oldest + 1;
        mma(sums[tile], x[0].x, x[1].x, x[0].y, x[1].y, weights.x, weights.y);
        mma(sums[tile], x[0].z, x[1].z, x[0].w, x[1].w, weights.z, weights.w);
        if (piece < FETCHED_NOW) fetch(first_piece + piece + RING);
      }
    }
    const int warp = threadIdx.x / 32;
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const int row = lane_row() + 8 * half;
#pragma unroll
      for (int tile = 0; tile < TILES; tile++)
        *(float2*)&shared.sums[warp][tile][row][threadIdx.x % 4 * 2] = {sums[tile][2 * half], sums[tile][2 * half + 1]};
      if (NORMED) shared.squares[warp][row] = sum_over<4>(squares[half]);
    }
    __syncthreads();
  }

  // After a product, each thread finishes one number: that of its row, and of its column in its tile.
  static INLINE int own_tile() { return threadIdx.x / (MAX_ROWS * TILE); }
  static INLINE int own_row() { return threadIdx.x / TILE % MAX_ROWS; }
  static INLINE int own_output(int first_tile) { return (first_tile + own_tile()) * TILE + threadIdx.x % TILE; }
  INLINE bool has_output(int tiles) const { return own_tile() < tiles && own_row() < rows; }

  INLINE float sum(int tiles_further = 0) const {
    float total = 0;
#pragma unroll
    for (int warp = 0; warp < WARPS; warp++) total += shared.sums[warp][own_tile() + tiles_further][own_row()][threadIdx.x % TILE];
    return total;
  }

  INLINE float scale() const {
    float total = 0;
#pragma unroll
    for (int warp = 0; warp < WARPS; warp++) total += shared.squares[warp][own_row()];
    return rsqrtf(total / WIDTH + eps);
  }
};

// Attention. A block takes one row and one KV head, and its teams share out the positions.
// Those of this launch are not in the cache yet, so the last 16 teams each work out the key of one row of the batch.

struct Attention {
  Shared& shared;
  const long long* pages;  // of this block's row
  const float* rotations;
  const float eps;
  const int position;        // of this block's row
  const int cached;          // the positions of its slot from before this launch
  const int batch_position;  // that of this team's row of the batch; -1 if it has none, or the block's row cannot see it

  static INLINE int row() { return blockIdx.x / KV_HEADS; }
  static INLINE int kv_head() { return blockIdx.x % KV_HEADS; }
  static INLINE int batch_row() { return team() - (TEAMS - MAX_ROWS); }

  INLINE long long cell(int at) const { return ((pages[at / PAGE] * PAGE + at % PAGE) * KV_HEADS + kv_head()) * HEAD + channel(); }

  INLINE void load_cached(const Layer& layer, int start, uint4 (&keys)[TEAM_POSITIONS], uint4 (&values)[TEAM_POSITIONS]) const {
#pragma unroll
    for (int i = 0; i < TEAM_POSITIONS; i++) {
      const int at = start + i * TEAMS + team();
      const long long place = at < cached ? cell(at) : 0;
      keys[i] = at < cached ? __ldcg((const uint4*)(layer.keys + place)) : uint4{};
      values[i] = at < cached ? __ldcg((const uint4*)(layer.values + place)) : uint4{};
    }
  }

  INLINE void run(const Layer& layer, const bf16* qkv, bf16* result) {
    uint4 keys[TEAM_POSITIONS], values[TEAM_POSITIONS], fresh[GROUP + 2];  // the queries, and the team's key and value
    const uint4 query_gain = load(layer.head_norms + channel()), key_gain = load(layer.head_norms + HEAD + channel());
    const long long own_cell = cell(position);
    load_cached(layer, 0, keys, values);
    __syncthreads();  // the sums of the product before share their memory with `mixed`
    receive(fresh, [&](int i) -> const bf16* {
      if (i < GROUP) return qkv + row() * QKV + (kv_head() * GROUP + i) * HEAD + channel();
      if (batch_position < 0) return nullptr;
      return qkv + batch_row() * QKV + QUERIES + ((i - GROUP) * KV_HEADS + kv_head()) * HEAD + channel();
    });

    Softmax softmax;
    // Both teams of a warp must take part in a shuffle, so they decide together what to skip.
    const bool has_batch_row = __any_sync(~0u, batch_position >= 0);
    const int first_of_warp = team() - team() % 2;
    if (has_batch_row || first_of_warp < cached) {
#pragma unroll
      for (int head = 0; head < GROUP; head++) fresh[head] = norm_and_rotate(fresh[head], query_gain, rotations + position * HEAD, eps);
    }
    if (has_batch_row) {
      const uint4 key = norm_and_rotate(fresh[GROUP], key_gain, rotations + max(batch_position, 0) * HEAD, eps);
      const uint4 value = fresh[GROUP + 1];
      if (batch_row() == row()) *(uint4*)(layer.keys + own_cell) = key, *(uint4*)(layer.values + own_cell) = value;
      softmax.add<1>(fresh, &key, &value, batch_position >= 0);
    }
    for (int start = 0; start < cached; start += TEAMS * TEAM_POSITIONS) {
      if (start) load_cached(layer, start, keys, values);
#pragma unroll
      for (int i = 0; i < TEAM_POSITIONS; i++)
        if (start + i * TEAMS + first_of_warp < cached)
          softmax.add<1>(fresh, &keys[i], &values[i], start + i * TEAMS + team() < cached);
    }
    join_teams(softmax, result);
  }

  INLINE void join_teams(const Softmax& softmax, bf16* result) const {
    const auto& [peaks, masses, mixed] = softmax;
#pragma unroll
    for (int head = 0; head < GROUP; head++) {
      shared.peaks[team()][head] = peaks[head], shared.masses[team()][head] = masses[head];
      float4* target = (float4*)&shared.mixed[team()][head][channel()];
      target[0] = {mixed[head][0], mixed[head][1], mixed[head][2], mixed[head][3]};
      target[1] = {mixed[head][4], mixed[head][5], mixed[head][6], mixed[head][7]};
    }
    __syncthreads();
    if (threadIdx.x >= GROUP * HEAD) return;
    // Each lane works out one team's share of the softmax.
    const int head = threadIdx.x / HEAD, lane = threadIdx.x % 32;
    const float own_peak = shared.peaks[lane][head];
    float peak = own_peak, total = 0;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, distance));
    const float fade = __expf(own_peak - peak), mass = sum_over<32>(fade * shared.masses[lane][head]);
#pragma unroll
    for (int each = 0; each < TEAMS; each++) total += __shfl_sync(~0u, fade, each) * shared.mixed[each][head][threadIdx.x % HEAD];
    send(result + row() * QUERIES + kv_head() * GROUP * HEAD + threadIdx.x, total / mass);
  }
};

// `x` is [rows, WIDTH], and is rewritten. `results` has room for those of every phase of every layer.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
run_stack(bf16* x, const long long* slots, const long long* positions, const Layer* layer_table, const long long* page_table,
          const float* rotations, bf16* results, int rows, int layers, int page_table_width, float eps) {
  extern __shared__ uint4 memory[];
  Shared& shared = *(Shared*)memory;
  if (threadIdx.x < layers) shared.layers[threadIdx.x] = layer_table[threadIdx.x];
  Products products{shared, rows, layers, eps};

  // The same thread adds to a number of `x` in every layer, so it keeps that number in float32.
  const int row = Products::own_row(), own_x = row * WIDTH + Products::own_output(blockIdx.x * X_TILES);
  float residual = products.has_output(X_TILES) ? widen(x[own_x]) : 0;

  // Each lane looks at one row of the batch.
  const bool attends = Attention::row() < rows;
  const int own = min(Attention::row(), rows - 1), other = min(threadIdx.x % 32, rows - 1);
  const int slot = slots[own], position = positions[own], other_position = positions[other];
  const bool is_seen = slots[other] == slot && other_position <= position;
  const int cached = __reduce_min_sync(~0u, is_seen ? other_position : position);
  const int seen_position = __shfl_sync(~0u, is_seen ? other_position : -1, max(Attention::batch_row(), 0));
  const int batch_position = Attention::batch_row() >= 0 && Attention::batch_row() < rows ? seen_position : -1;
  Attention attention{shared, page_table + slot * page_table_width, rotations, eps, position, cached, batch_position};

  if (products.has_output(X_TILES)) send(results + own_x, residual);
  __syncthreads();
  constexpr int DOWN_PIECES = LAYER_PIECES - DOWN_START;
#pragma unroll
  for (int piece = 0; piece < RING - Products::put_off(DOWN_PIECES); piece++) products.fetch(piece);

  for (; products.layer < layers; products.layer++) {
    const Layer& layer = shared.layers[products.layer];
    bf16 *before_attention = results, *qkv = before_attention + rows * WIDTH, *attended = qkv + rows * QKV;
    bf16 *before_mlp = attended + rows * QUERIES, *activated = before_mlp + rows * WIDTH;
    results = activated + rows * INNER;

    products.run<WIDTH, QKV_TILES, true>(0, DOWN_PIECES, before_attention, layer.attention_norm);
    if (products.has_output(QKV_TILES))
      send(qkv + row * QKV + Products::own_output(blockIdx.x * QKV_TILES), products.sum() * products.scale());

    if (attends) attention.run(layer, qkv, attended);

    products.run<QUERIES, X_TILES, false>(OUT_START, OUT_START, attended, nullptr);
    if (products.has_output(X_TILES)) send(before_mlp + own_x, residual += products.sum());

#pragma unroll
    for (int round = 0; round < MLP_ROUNDS; round++) {
      const int earlier_pieces = round ? MLP_ROUND_PIECES : MLP_START - OUT_START;
      products.run<WIDTH, MLP_TILES, true>(MLP_START + round * MLP_ROUND_PIECES, earlier_pieces, before_mlp, layer.mlp_norm);
      if (products.has_output(GATE_TILES)) {
        const float scale = products.scale(), gate = products.sum() * scale, up = products.sum(GATE_TILES) * scale;
        const int output = Products::own_output((blockIdx.x * MLP_ROUNDS + round) * GATE_TILES);
        send(activated + row * INNER + output, gate / (1 + __expf(-gate)) * up);
      }
    }

    products.run<INNER, X_TILES, false>(DOWN_START, MLP_ROUND_PIECES, activated, nullptr);
    if (products.has_output(X_TILES))
      send((products.layer + 1 < layers ? results : x) + own_x, residual += products.sum());
  }
}

static_assert(sizeof(Shared) <= SHARED_BYTES, "the launch gives too little shared memory");
