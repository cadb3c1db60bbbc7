// One residual unit of a codec's decoder: x + second(snake(first(snake(x)))), and the Snake that follows it, if any.
//
// As separate kernels, a unit reads its input once for each tap and moves five more tensors through memory. Here a
// block puts 128 rows, and the rows before them that `first` reaches, into shared memory once. A tap is then only an
// offset into them. The result of `first` takes their place, and `second` is one more tap over that.
//
// Two or three blocks share a multiprocessor, so one's Snakes overlap another's products. CHANNELS is defined by the caller.

#include "numbers.cuh"

constexpr int THREADS = 256, ROWS = 128, TAPS = 7, MAX_DILATION = 9;
constexpr int GROUPS = CHANNELS / 8;  // a group is 8 channels, or 16 bytes
constexpr int HELD_ROWS = (ROWS + (TAPS - 1) * MAX_DILATION) | 1;  // odd, so that groups begin in different banks

// Weights come a slab at a time: all outputs for a few groups of inputs. The caller has laid them out in that order.
constexpr int SLAB_GROUPS = CHANNELS == 96 ? 6 : 4, STAGES = CHANNELS == 96 ? 4 : 3;
constexpr int TAP_SLABS = GROUPS / SLAB_GROUPS, SLABS = (TAPS + 1) * TAP_SLABS;

// Outside the products a thread keeps to one group, and takes every SWEEP_ROWS-th row.
constexpr int SWEEP_ROWS = THREADS / GROUPS;

struct Shared {
  union {
    struct {
      uint4 slabs[STAGES][SLAB_GROUPS][CHANNELS];
      uint4 rows[GROUPS][HELD_ROWS];
    };
    float4 branch[GROUPS][2 * ROWS + 1];  // the result of `second`, which is not rounded until x has been added
  };
  float inner[4][CHANNELS];  // the bias of `first`, the Snake between, and the bias of `second`
  unsigned long long arrivals[STAGES];
};

INLINE unsigned address(const void* shared) { return __cvta_generic_to_shared(shared); }

// Snakes, each given as its frequencies and its scales

INLINE float snake(float x, float frequency, float scale) {
  const float sine = __sinf(frequency * x);
  return x + scale * sine * sine;
}

struct GroupSnake {
  float4 frequencies[2], scales[2];

  INLINE GroupSnake(const float* all_frequencies, const float* all_scales, int group) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
      frequencies[half] = __ldg((const float4*)all_frequencies + 2 * group + half);
      scales[half] = __ldg((const float4*)all_scales + 2 * group + half);
    }
  }

  INLINE Eight operator()(Eight x) const {
#pragma unroll
    for (int i = 0; i < 8; i++) x.at[i] = snake(x.at[i], (&frequencies[0].x)[i], (&scales[0].x)[i]);
    return x;
  }
};

// The ring of slabs, which the copy engine fills

INLINE void fetch_slab(Shared& shared, const uint4* weights, int slab) {
  constexpr int BYTES = sizeof(shared.slabs[0]);
  const unsigned arrival = address(&shared.arrivals[slab % STAGES]);
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(arrival), "n"(BYTES) : "memory");
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               ::"r"(address(shared.slabs[slab % STAGES])), "l"(weights + slab * (BYTES / 16)), "n"(BYTES), "r"(arrival)
               : "memory");
}

INLINE void wait_for_slab(Shared& shared, int slab) {
  asm volatile("{ .reg .pred has_come; again: mbarrier.try_wait.parity.shared::cta.b64 has_come, [%0], %1; @!has_come bra again; }"
               ::"r"(address(&shared.arrivals[slab % STAGES])), "r"(slab / STAGES % 2) : "memory");
}

// Products. Each warpgroup of 128 threads takes 64 rows, and a thread holds two channels of each group for two of them.

struct Sums {
  float at[GROUPS][4];

  static INLINE int row() { return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4; }  // and that 8 further on
  static INLINE int pair() { return threadIdx.x % 4; }

  static INLINE float2 own_pair(const float* by_channel, int group) { return ((const float2*)by_channel)[group * 4 + pair()]; }

  // Tells the tensor cores where a matrix of [groups][rows] begins, and how far apart its groups and each 8 rows lie.
  static INLINE unsigned long long describe(const uint4* first, int rows_of_group) {
    return address(first) / 16 | (unsigned long long)rows_of_group << 16 | 8ull << 32;
  }

  // Starts adding the product of two groups of inputs. An instruction lists its registers one by one.
  INLINE void add(unsigned long long inputs, unsigned long long weights) {
#define GROUP(g) "+f"(at[g][0]), "+f"(at[g][1]), "+f"(at[g][2]), "+f"(at[g][3])
#define FOUR(g) GROUP(g), GROUP(g + 1), GROUP(g + 2), GROUP(g + 3)
#define TEN(n) "%" #n "0, %" #n "1, %" #n "2, %" #n "3, %" #n "4, %" #n "5, %" #n "6, %" #n "7, %" #n "8, %" #n "9, "
#if CHANNELS == 96
    asm volatile("wgmma.mma_async.sync.aligned.m64n96k16.f32.bf16.bf16 {" TEN() TEN(1) TEN(2) TEN(3)
                 "%40, %41, %42, %43, %44, %45, %46, %47}, %48, %49, 1, 1, 1, 0, 0;"
                 : FOUR(0), FOUR(4), FOUR(8) : "l"(inputs), "l"(weights) : "memory");
#else
    asm volatile("wgmma.mma_async.sync.aligned.m64n192k16.f32.bf16.bf16 {" TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5) TEN(6)
                 TEN(7) TEN(8) "%90, %91, %92, %93, %94, %95}, %96, %97, 1, 1, 1, 0, 0;"
                 : FOUR(0), FOUR(4), FOUR(8), FOUR(12), FOUR(16), FOUR(20) : "l"(inputs), "l"(weights) : "memory");
#endif
  }

  // Convolves the shared rows with the slabs from `first` up to `end`. When it returns, no thread is reading the rows.
  INLINE void convolve(Shared& shared, const uint4* weights, int first, int end, int dilation) {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");  // lets the tensor cores see what was written to the rows
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 4 * GROUPS; i++) at[i / 4][i % 4] = 0;
#pragma unroll 1
    for (int slab = first; slab < end; slab++) {
      const int first_row = threadIdx.x / 128 * 64 + (slab - first) / TAP_SLABS * dilation;
      const uint4* inputs = &shared.rows[slab % TAP_SLABS * SLAB_GROUPS][first_row];
      wait_for_slab(shared, slab);
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
      for (int group = 0; group < SLAB_GROUPS; group += 2)
        add(describe(inputs + group * HELD_ROWS, HELD_ROWS), describe(shared.slabs[slab % STAGES][group], CHANNELS));
      asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
      __syncthreads();  // the slab before this one is no longer needed
      if (threadIdx.x == 0 && slab > 0 && slab - 1 + STAGES < SLABS) fetch_slab(shared, weights, slab - 1 + STAGES);
      __syncwarp();
    }
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
    for (int group = 0; group < GROUPS; group++) asm volatile("" : GROUP(group)::"memory");  // not to be read any sooner
    __syncthreads();
  }

  INLINE float2 biased(const float* biases, int group, int half) const {
    const float2 bias = own_pair(biases, group);
    return {at[group][2 * half] + bias.x, at[group][2 * half + 1] + bias.y};
  }

  // Writes the sums of `first` over the shared rows, through the Snake between.
  INLINE void write_rows(Shared& shared) const {
#pragma unroll
    for (int i = 0; i < 2 * GROUPS; i++) {
      const int group = i / 2, half = i % 2;
      const float2 x = biased(shared.inner[0], group, half);
      const float2 frequency = own_pair(shared.inner[1], group), scale = own_pair(shared.inner[2], group);
      ((unsigned*)&shared.rows[group][row() + 8 * half])[pair()] =
          narrow_pair(snake(x.x, frequency.x, scale.x), snake(x.y, frequency.y, scale.y));
    }
  }

  INLINE void write_branch(Shared& shared) const {
#pragma unroll
    for (int i = 0; i < 2 * GROUPS; i++) {
      const int group = i / 2, half = i % 2;
      ((float2*)&shared.branch[group][2 * (row() + 8 * half)])[pair()] = biased(shared.inner[3], group, half);
    }
  }
};

// The grid is [tiles of a frame, frames]. `tail` is each slot's ring of the latest rows of `x`, and is only read.
// `parameters` is [6, CHANNELS]: the entry Snake, and then `Shared::inner`.
extern "C" __global__ void __launch_bounds__(THREADS, CHANNELS == 96 ? 3 : 2)
run_unit(const uint4* x, const uint4* tail, uint4* result, const uint4* weights, const float* parameters,
         const float* next_frequencies, const float* next_scales,
         const long long* slots, const long long* positions, const long long* starts, const long long* ends,
         int per_frame, int dilation, int ring, int first_row) {
  extern __shared__ __align__(128) uint4 memory[];
  Shared& shared = *(Shared*)memory;
  const int frame = blockIdx.y, first_in_frame = blockIdx.x * ROWS;
  const int first_time = positions[frame] * per_frame + first_in_frame, chunk_start = starts[frame] * per_frame;
  const int group = threadIdx.x % GROUPS, live_rows = min(per_frame - first_in_frame, ROWS);
  const int own_row = threadIdx.x < SWEEP_ROWS * GROUPS ? threadIdx.x / GROUPS : HELD_ROWS;  // a few threads are left over
  const long long first_place = (long long)(frame * per_frame + first_in_frame) * GROUPS + group;
  tail += slots[frame] * ring * GROUPS + group;
  if (ends[frame] == 0) return;  // padding

  if (threadIdx.x == 0) {
    for (int stage = 0; stage < STAGES; stage++)
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(address(&shared.arrivals[stage])) : "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    for (int slab = 0; slab < STAGES; slab++) fetch_slab(shared, weights, slab);
  }

  if (threadIdx.x < CHANNELS) ((float4*)shared.inner)[threadIdx.x] = __ldg((const float4*)(parameters + 2 * CHANNELS) + threadIdx.x);

  const int reach = (TAPS - 1) * dilation;
  uint4 inputs[(HELD_ROWS - 1) / SWEEP_ROWS + 1];
#pragma unroll
  for (int sweep = 0; sweep * SWEEP_ROWS < HELD_ROWS; sweep++) {
    const int row = sweep * SWEEP_ROWS + own_row - reach, time = first_time + row;
    const uint4* source = time >= chunk_start ? x + first_place + row * GROUPS : tail + (time & (ring - 1)) * GROUPS;
    inputs[sweep] = row < live_rows && time >= first_row ? __ldg(source) : uint4{};
  }
  const GroupSnake entry(parameters, parameters + CHANNELS, group);
#pragma unroll
  for (int sweep = 0; sweep * SWEEP_ROWS < HELD_ROWS; sweep++)
    if (const int row = sweep * SWEEP_ROWS + own_row; row < ROWS + reach) shared.rows[group][row] = entry(Eight(inputs[sweep])).packed();

  Sums sums;
  sums.convolve(shared, weights, 0, TAPS * TAP_SLABS, dilation);
  sums.write_rows(shared);
  sums.convolve(shared, weights, TAPS * TAP_SLABS, SLABS, 0);
  sums.write_branch(shared);

#pragma unroll
  for (int sweep = 0; sweep * SWEEP_ROWS < ROWS; sweep++) {
    const int row = sweep * SWEEP_ROWS + own_row;
    inputs[sweep] = row < live_rows ? __ldg(x + first_place + row * GROUPS) : uint4{};
  }
  const GroupSnake following(next_scales ? next_frequencies : parameters, next_scales ? next_scales : parameters, group);
  __syncthreads();
#pragma unroll
  for (int sweep = 0; sweep * SWEEP_ROWS < ROWS; sweep++) {
    const int row = sweep * SWEEP_ROWS + own_row;
    if (row >= live_rows) break;
    Eight total(inputs[sweep]);
    const float4 branch[2] = {shared.branch[group][2 * row], shared.branch[group][2 * row + 1]};
#pragma unroll
    for (int i = 0; i < 8; i++) total.at[i] += (&branch[0].x)[i];
    result[first_place + row * GROUPS] = (next_scales ? following(total) : total).packed();
  }
}

static_assert(sizeof(Shared) <= SHARED_BYTES, "the launch gives too little shared memory");
