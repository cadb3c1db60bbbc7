// All layers of a Qwen3 transformer, for up to 16 rows, in one launch.
//
// With so few rows a layer is only the reading of its weights, and separate kernels leave the memory idle between
// them. Here each of 128 blocks owns 1/128 of every matrix's outputs, and keeps copying its next weights into a ring in
// shared memory, even while it waits for the other blocks. A layer has five phases, with a grid barrier after each:
//
//   norm and QKV | attention | output, added to x | norm, gate, up and SwiGLU | down, added to x
//
// The launch is cooperative, so all blocks are resident together and a barrier cannot deadlock.
// WIDTH and INNER are defined by the caller. No header is included, since users have no CUDA toolkit.

typedef unsigned short bf16;

constexpr int BLOCKS = 128, WARPS = 16, THREADS = 32 * WARPS, MAX_ROWS = 16, MAX_LAYERS = 32;
constexpr int KV_HEADS = 8, GROUP = 2, HEAD = 128, PAGE = 16;
constexpr int QUERIES = KV_HEADS * GROUP * HEAD, QKV = QUERIES + 2 * KV_HEADS * HEAD;

// A tile is 8 outputs. A piece is 512 inputs of one tile, which is 16 bytes for each thread.
constexpr int TILE = 8, CHUNK = 512, RING = 20;
constexpr int QKV_TILES = QKV / BLOCKS / TILE, X_TILES = WIDTH / BLOCKS / TILE;
constexpr int GATE_TILES = 3, MLP_TILES = 2 * GATE_TILES, MLP_ROUNDS = INNER / BLOCKS / TILE / GATE_TILES;
// The pieces of a layer, in the order in which they are used.
constexpr int OUT_START = QKV_TILES * WIDTH / CHUNK;
constexpr int MLP_START = OUT_START + X_TILES * QUERIES / CHUNK, MLP_ROUND_PIECES = MLP_TILES * WIDTH / CHUNK;
constexpr int DOWN_START = MLP_START + MLP_ROUNDS * MLP_ROUND_PIECES;
constexpr int LAYER_PIECES = DOWN_START + X_TILES * INNER / CHUNK;
static_assert(RING <= LAYER_PIECES, "the ring looks at most one layer ahead");

constexpr int TEAMS = THREADS / 16, TEAM_POSITIONS = 4;  // in attention, a team of 16 threads holds one head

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

#define INLINE __device__ __forceinline__

// Numbers

INLINE float widen(bf16 x) { return __uint_as_float(unsigned(x) << 16); }

INLINE unsigned narrow_pair(float low, float high) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

INLINE bf16 narrow(float x) { return bf16(narrow_pair(x, 0)); }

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

INLINE unsigned multiply_pair(unsigned a, unsigned b) {
  asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

INLINE uint4 multiply(uint4 a, uint4 b) {
  return {multiply_pair(a.x, b.x), multiply_pair(a.y, b.y), multiply_pair(a.z, b.z), multiply_pair(a.w, b.w)};
}

// Reads past L1, which may hold what another block has since rewritten.
INLINE uint4 load_fresh(const bf16* source) {
  uint4 x;
  asm volatile("ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w) : "l"(source) : "memory");
  return x;
}

template <int LANES>
INLINE float sum_over(float x) {
#pragma unroll
  for (int distance = 1; distance < LANES; distance *= 2) x += __shfl_xor_sync(~0u, x, distance);
  return x;
}

// The grid barrier, in two halves so that loads can be started between them. Its counter only ever grows.

struct Barrier {
  unsigned* counter;
  unsigned target;

  // No barrier can complete before this block arrives, so fewer than BLOCKS have been added in this launch.
  INLINE explicit Barrier(unsigned* counter) : counter(counter), target(*(volatile unsigned*)counter / BLOCKS * BLOCKS) {}

  INLINE void arrive() {
    __syncthreads();
    target += BLOCKS;
    if (threadIdx.x == 0) asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counter) : "memory");
  }

  INLINE void wait() const {
    if (threadIdx.x == 0) {
      unsigned seen;
      do asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
      while (int(seen - target) < 0);
    }
    __syncthreads();
  }
};

// Products. Every warp takes its own 32 of each 512 inputs, and the warps' sums are added in shared memory.

struct Products {
  Shared& shared;
  const Barrier& barrier;
  const int rows, layers;
  const float eps;
  int layer = 0, oldest = 0;  // `oldest` is the place in the ring of the next piece to be used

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

  // Starts copying a piece of this layer or the next over the oldest in the ring.
  INLINE void fetch(int piece) {
    const int from = layer + piece / LAYER_PIECES;
    if (from < layers) {
      const unsigned target = __cvta_generic_to_shared(&shared.ring[oldest][threadIdx.x]);
      asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;"
                   ::"r"(target), "l"(locate(shared.layers[from], piece % LAYER_PIECES)) : "memory");
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
    oldest = oldest + 1 == RING ? 0 : oldest + 1;
  }

  // Inputs and weights are dealt to the lanes in the same order, so it does not matter that it is not the MMA's own.
  static INLINE void mma(float (&sum)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3]) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
  }

  // Waits for the barrier, and multiplies `source` by the next TILES tiles. Read the result with `sum`.
  // With NORMED the inputs are multiplied by `gain`, and the norm's scale is left to `scale`.
  template <int INPUTS, int TILES, bool NORMED>
  INLINE void run(int first_piece, const bf16* source, const bf16* gain) {
    constexpr int CHUNKS = INPUTS / CHUNK, HELD = CHUNKS < 6 ? CHUNKS : 6;  // chunks of input in registers at a time
    uint4 gains[HELD], inputs[HELD][2];
    float sums[TILES][4] = {}, squares[2] = {};
#pragma unroll
    for (int chunk = 0; NORMED && chunk < HELD; chunk++) gains[chunk] = load_fresh(gain + chunk * CHUNK + lane_input());
    barrier.wait();
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
#pragma unroll
      for (int i = 0; chunk % HELD == 0 && i < 2 * HELD; i++) {
        const int row = lane_row() + i % 2 * 8;
        inputs[i / 2][i % 2] = row < rows ? load_fresh(source + row * INPUTS + (chunk + i / 2) * CHUNK + lane_input()) : uint4{};
      }
      uint4 (&x)[2] = inputs[chunk % HELD];
#pragma unroll
      for (int half = 0; NORMED && half < 2; half++) {
        squares[half] += Eight(x[half]).dot(Eight(x[half]));
        x[half] = multiply(x[half], gains[chunk % HELD]);
      }
#pragma unroll
      for (int tile = 0; tile < TILES; tile++) {
        asm volatile("cp.async.wait_group %0;" ::"n"(RING - 1) : "memory");
        const uint4 weights = shared.ring[oldest][threadIdx.x];
        mma(sums[tile], x[0].x, x[1].x, x[0].y, x[1].y, weights.x, weights.y);
        mma(sums[tile], x[0].z, x[1].z, x[0].w, x[1].w, weights.z, weights.w);
        fetch(first_piece + chunk * TILES + tile + RING);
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

struct Attention {
  Shared& shared;
  Barrier& barrier;
  const long long* pages;  // of this block's row
  const float* rotation;   // cosines and then sines, at its position
  const int position;      // -1 if this block has no row
  const bool rows_share_a_slot;
  const float eps;

  static INLINE int row() { return blockIdx.x / KV_HEADS; }
  static INLINE int kv_head() { return blockIdx.x % KV_HEADS; }
  static INLINE int team() { return threadIdx.x / 16; }
  static INLINE int channel() { return threadIdx.x % 16 * 8; }

  INLINE long long cell(int at) const { return ((pages[at / PAGE] * PAGE + at % PAGE) * KV_HEADS + kv_head()) * HEAD + channel(); }

  // Channels half a head apart turn together, and those are 8 lanes apart.
  INLINE uint4 norm_and_rotate(uint4 head, uint4 packed_gain) const {
    Eight x(head);
    const Eight gain(packed_gain);
    const float scale = rsqrtf(sum_over<16>(x.dot(x)) / HEAD + eps);
    const float* cosine = rotation + channel() % (HEAD / 2);
#pragma unroll
    for (int i = 0; i < 8; i++) {
      const float own = x.at[i] * scale * gain.at[i], partner = __shfl_xor_sync(~0u, own, 8);
      x.at[i] = own * __ldg(cosine + i) + (channel() < HEAD / 2 ? -partner : partner) * __ldg(cosine + HEAD / 2 + i);
    }
    return x.packed();
  }

  INLINE void load_past(const Layer& layer, int start, uint4 (&keys)[TEAM_POSITIONS], uint4 (&values)[TEAM_POSITIONS]) const {
#pragma unroll
    for (int i = 0; i < TEAM_POSITIONS; i++) {
      const int at = start + i * TEAMS + team();
      const long long place = at < position ? cell(at) : 0;
      keys[i] = at < position ? load_fresh(layer.keys + place) : uint4{};
      values[i] = at < position ? load_fresh(layer.values + place) : uint4{};
    }
  }

  INLINE void run(const Layer& layer, const bf16* qkv, bf16* result) {
    if (position < 0) {
      barrier.wait();
      if (rows_share_a_slot) barrier.arrive(), barrier.wait();
      return;
    }
    uint4 keys[TEAM_POSITIONS], values[TEAM_POSITIONS], queries[GROUP];
    const uint4 query_gain = load_fresh(layer.head_norms + channel()), key_gain = load_fresh(layer.head_norms + HEAD + channel());
    const long long own_cell = cell(position);
    load_past(layer, 0, keys, values);
    barrier.wait();

    qkv += row() * QKV + channel();
#pragma unroll
    for (int head = 0; head < GROUP; head++) queries[head] = load_fresh(qkv + (kv_head() * GROUP + head) * HEAD);
    const uint4 raw_key = load_fresh(qkv + QUERIES + kv_head() * HEAD);
    const uint4 own_value = load_fresh(qkv + QUERIES + (KV_HEADS + kv_head()) * HEAD);
    const uint4 own_key = norm_and_rotate(raw_key, key_gain);
#pragma unroll
    for (int head = 0; head < GROUP; head++) queries[head] = norm_and_rotate(queries[head], query_gain);
    if (team() == 0) *(uint4*)(layer.keys + own_cell) = own_key, *(uint4*)(layer.values + own_cell) = own_value;
    if (rows_share_a_slot) {  // as in a prompt: some of the past has only just been written by other blocks
      barrier.arrive(), barrier.wait();
      load_past(layer, 0, keys, values);
    }

    float peaks[GROUP] = {-3e38f, -3e38f}, masses[GROUP] = {}, mixed[GROUP][8] = {};
    for (int start = 0; start <= position; start += TEAMS * TEAM_POSITIONS) {
      if (start) load_past(layer, start, keys, values);
#pragma unroll
      for (int i = 0; i < TEAM_POSITIONS; i++) {
        const int at = start + i * TEAMS + team();
        if (at - team() % 2 > position) break;  // both teams of a warp must take part in a shuffle
        const Eight key(at == position ? own_key : keys[i]), value(at == position ? own_value : values[i]);
#pragma unroll
        for (int head = 0; head < GROUP; head++) {
          const float score = sum_over<16>(Eight(queries[head]).dot(key)) * rsqrtf(HEAD);
          if (at > position) continue;
          const float peak = fmaxf(peaks[head], score), fade = __expf(peaks[head] - peak), weight = __expf(score - peak);
          peaks[head] = peak, masses[head] = masses[head] * fade + weight;
#pragma unroll
          for (int c = 0; c < 8; c++) mixed[head][c] = mixed[head][c] * fade + weight * value.at[c];
        }
      }
    }
    join_teams(peaks, masses, mixed, result);
  }

  INLINE void join_teams(float (&peaks)[GROUP], float (&masses)[GROUP], float (&mixed)[GROUP][8], bf16* result) const {
    const int teams = min(position + 1, TEAMS);
#pragma unroll
    for (int head = 0; head < GROUP; head++) {
      if (team() >= teams) break;
      shared.peaks[team()][head] = peaks[head], shared.masses[team()][head] = masses[head];
      float4* target = (float4*)&shared.mixed[team()][head][channel()];
      target[0] = {mixed[head][0], mixed[head][1], mixed[head][2], mixed[head][3]};
      target[1] = {mixed[head][4], mixed[head][5], mixed[head][6], mixed[head][7]};
    }
    __syncthreads();
    if (threadIdx.x >= GROUP * HEAD) return;
    // Each lane works out one team's share of the softmax.
    const int head = threadIdx.x / HEAD, lane = threadIdx.x % 32;
    const float own_peak = lane < teams ? shared.peaks[lane][head] : -3e38f;
    float peak = own_peak, total = 0;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, distance));
    const float fade = __expf(own_peak - peak), mass = sum_over<32>(lane < teams ? fade * shared.masses[lane][head] : 0);
#pragma unroll 8
    for (int each = 0; each < teams; each++) total += __shfl_sync(~0u, fade, each) * shared.mixed[each][head][threadIdx.x % HEAD];
    result[row() * QUERIES + kv_head() * GROUP * HEAD + threadIdx.x] = narrow(total / mass);
  }
};

// `x` is [rows, WIDTH], and is rewritten. `scratch` has room for each phase's result.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
run_stack(bf16* x, const long long* slots, const long long* positions, const Layer* layer_table, const long long* page_table,
          const float* rotations, bf16* scratch, unsigned* counter, int rows, int layers, int page_table_width, float eps) {
  extern __shared__ uint4 memory[];
  Shared& shared = *(Shared*)memory;
  bf16 *qkv = scratch, *attended = qkv + MAX_ROWS * QKV, *activated = attended + MAX_ROWS * QUERIES;

  if (threadIdx.x < layers) shared.layers[threadIdx.x] = layer_table[threadIdx.x];
  const int one = threadIdx.x / MAX_ROWS, other = threadIdx.x % MAX_ROWS;
  const bool rows_share_a_slot =
      __syncthreads_or(one < rows && other < rows && slots[one] == slots[other] && positions[one] != positions[other]);
  Barrier barrier(counter);
  Products products{shared, barrier, rows, layers, eps};
#pragma unroll
  for (int piece = 0; piece < RING; piece++) products.fetch(piece);

  const bool attends = Attention::row() < rows;
  const int position = attends ? positions[Attention::row()] : -1;
  const long long* pages = page_table + (attends ? slots[Attention::row()] : 0) * page_table_width;
  Attention attention{shared, barrier, pages, rotations + position * HEAD, position, rows_share_a_slot, eps};

  // The same thread adds to a number of `x` in every layer, so it keeps that number in float32.
  const int row = Products::own_row();
  bf16* own_x = x + row * WIDTH + Products::own_output(blockIdx.x * X_TILES);
  float residual = products.has_output(X_TILES) ? widen(*own_x) : 0;

  for (; products.layer < layers; products.layer++) {
    const Layer& layer = shared.layers[products.layer];

    products.run<WIDTH, QKV_TILES, true>(0, x, layer.attention_norm);
    if (products.has_output(QKV_TILES))
      qkv[row * QKV + Products::own_output(blockIdx.x * QKV_TILES)] = narrow(products.sum() * products.scale());
    barrier.arrive();

    attention.run(layer, qkv, attended);
    barrier.arrive();

    products.run<QUERIES, X_TILES, false>(OUT_START, attended, nullptr);
    if (products.has_output(X_TILES)) *own_x = narrow(residual += products.sum());
    barrier.arrive();

#pragma unroll
    for (int round = 0; round < MLP_ROUNDS; round++) {
      products.run<WIDTH, MLP_TILES, true>(MLP_START + round * MLP_ROUND_PIECES, x, layer.mlp_norm);
      if (products.has_output(GATE_TILES)) {
        const float scale = products.scale(), gate = products.sum() * scale, up = products.sum(GATE_TILES) * scale;
        const int output = Products::own_output((blockIdx.x * MLP_ROUNDS + round) * GATE_TILES);
        activated[row * INNER + output] = narrow(gate / (1 + __expf(-gate)) * up);
      }
    }
    barrier.arrive();

    products.run<INNER, X_TILES, false>(DOWN_START, activated, nullptr);
    if (products.has_output(X_TILES)) *own_x = narrow(residual += products.sum());
    barrier.arrive();
  }
}

static_assert(sizeof(Shared) <= SHARED_BYTES, "the launch gives too little shared memory");
