// What threads do together: shuffles, shared memory, barriers, atomics, and scratch.
#include "check.h"

constexpr int threads = 256;

// Runs a function in each thread of one group, and compares it with what the host says that thread gets.
template <class Function>
__global__ void in_each_thread(u32* results, Function function) {
  results[threadIdx.x] = function(threadIdx.x);
}

template <class Function, class Right>
void each_thread(const char* what, Function function, Right right) {
  Shared<u32> results(threads);
  in_each_thread<<<1, threads>>>(results.items, function);
  HIP(hipDeviceSynchronize());
  bool holds = true;
  for (u32 thread = 0; thread < threads; thread++) holds &= results[thread] == right(thread);
  expect(holds, what);
}

#define GIVES(on_gpu, on_host) \
  each_thread(                 \
      #on_gpu, [] __host__ __device__(u32 t) -> u32 { return ON_GPU(on_gpu); }, [](u32 t) -> u32 { return on_host; })
#ifdef __HIP_DEVICE_COMPILE__
#define ON_GPU(expression) (expression)
#else
#define ON_GPU(expression) 0
#endif

__device__ u32 through_shared_memory(u32 thread) {
  __shared__ u16 values[threads];
  values[thread] = thread * 3;
  __syncthreads();
  return values[threads - 1 - thread];
}

// Too large for registers.
__device__ u32 through_scratch(u32 thread) {
  u32 values[200];
  for (u32 index = 0; index < 200; index++) values[(index + thread) % 200] = index;
  return values[thread * 7 % 200];
}

// Small enough for registers, which are then chosen by number.
__device__ u32 through_indexed_registers(u32 thread) {
  using Many = u32 __attribute__((ext_vector_type(32)));
  Many values;
  for (u32 index = 0; index < 32; index++) values[index] = index * thread;
  values[thread % 32] = 5;
  return values[thread / 8] + values[blockDim.x / 16];
}

__device__ __noinline__ u32 fibonacci(u32 n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

void in_one_group() {
  GIVES(__lane_id(), t % 64);
  GIVES(__shfl(t, 5), t / 64 * 64 + 5);
  GIVES(__shfl_xor(t, 9), t ^ 9);
  GIVES(__shfl_down(t, 3), t % 64 < 61 ? t + 3 : t);
  GIVES(__popcll(__ballot(t % 3 == 0)), t < 64 || t >= 192 ? 22 : 21);
  GIVES(__builtin_amdgcn_ds_swizzle(t, 0x101f), t ^ 4);
  GIVES(__builtin_amdgcn_ds_swizzle(t, 0x801b), t ^ 3);
  GIVES(__builtin_amdgcn_ds_permute(4 * (t + 1), t), t / 64 * 64 + (t + 63) % 64);
  GIVES(__builtin_amdgcn_update_dpp(777U, t, 0x1b, 15, 15, false), t ^ 3);
  GIVES(__builtin_amdgcn_update_dpp(777U, t, 0x112, 15, 15, false), t % 16 < 2 ? 777 : t - 2);
  GIVES(__builtin_amdgcn_update_dpp(777U, t, 0x101, 15, 15, true), t % 16 == 15 ? 0 : t + 1);
  GIVES(__builtin_amdgcn_update_dpp(777U, t, 0x142, 10, 15, false), t / 16 % 2 ? t / 16 * 16 - 1 : 777);
  GIVES(__syncthreads_count(t < 100), 100);
  GIVES(through_shared_memory(t), (threads - 1 - t) * 3);
  GIVES(through_scratch(t), t * 6 % 200);
  GIVES(through_indexed_registers(t), (t % 32 == t / 8 ? 5 : t / 8 * t) + (t % 32 == 16 ? 5 : 16 * t));
  GIVES(fibonacci(t % 8), (std::vector<u32>{0, 1, 1, 2, 3, 5, 8, 13}[t % 8]));
}

using Halves = f16 __attribute__((ext_vector_type(2)));

struct Totals {
  u32 sum, most, bits, wrapped, first, from_shared;
  int least;
  unsigned long long wide;
  float single;
  double precise;
  Halves halves;
};

__global__ void add_up(Totals* totals) {
  extern __shared__ u32 in_group[];
  const u32 thread = blockIdx.x * blockDim.x + threadIdx.x;
  if (threadIdx.x == 0) in_group[0] = 0;
  __syncthreads();
  atomicAdd(in_group, 2);
  atomicAdd(&totals->sum, thread);
  atomicMax(&totals->most, thread ^ 21);
  atomicMin(&totals->least, 100 - static_cast<int>(thread));
  atomicOr(&totals->bits, 1U << (thread % 20));
  atomicInc(&totals->wrapped, 6);
  atomicCAS(&totals->first, 0, 9);
  atomicAdd(&totals->wide, 1ULL << 33);
  atomicAdd(&totals->single, 0.5F);
  unsafeAtomicAdd(&totals->precise, 0.25);
#ifdef __HIP_DEVICE_COMPILE__
  __builtin_amdgcn_global_atomic_fadd_v2f16((__attribute__((address_space(1))) Halves*)&totals->halves, Halves{1, -2});
#endif
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(&totals->from_shared, in_group[0]);
}

__global__ void number_threads(u32* numbers) {
  const u32 group = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const u32 thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  const u32 number = group * blockDim.x * blockDim.y * blockDim.z + thread;
  numbers[number] = number + 1;
}

// Each group waits for the one after it, so all must be running at once.
__global__ void pass_back(volatile u32* flags) {
  while (blockIdx.x + 1 < gridDim.x && flags[blockIdx.x + 1] == 0) {
  }
  flags[blockIdx.x] = gridDim.x - blockIdx.x;
}

void in_many_groups() {
  Shared<Totals> totals(1);
  add_up<<<10, 100, sizeof(u32)>>>(totals.items);
  Shared<u32> numbers(24 * 105);
  number_threads<<<dim3(2, 3, 4), dim3(3, 5, 7)>>>(numbers.items);
  Shared<u32> flags(40);
  pass_back<<<40, 1>>>(flags.items);
  HIP(hipDeviceSynchronize());

  const Totals& got = totals[0];
  EXPECT(got.sum == 499500 && got.most == 1015 && got.least == -899 && got.bits == 0xfffff);
  EXPECT(got.wrapped == 1000 % 7 && got.first == 9 && got.from_shared == 2000);
  EXPECT(got.wide == 1000ULL << 33 && got.single == 500 && got.precise == 250);
  EXPECT(got.halves.x == 1000 && got.halves.y == -2000);
  bool are_in_order = true;
  for (u32 number = 0; number < 24 * 105; number++) are_in_order &= numbers[number] == number + 1;
  EXPECT(are_in_order);
  EXPECT(flags[0] == 40);
}

// gfx942 has 8-bit floats. These are some of their values, by the formats' definitions.
void eight_bit_floats() {
  hipDeviceProp_t properties;
  HIP(hipGetDeviceProperties(&properties, 0));
  if (properties.minor != 4) return;
#ifdef __gfx942__
#define ON_GFX942(expression) (expression)
#else
#define ON_GFX942(expression) 0
#endif
  GIVES(ON_GFX942(u32(1024 * __builtin_amdgcn_cvt_f32_fp8((t % 128) << 8, 1))),
        t % 128 < 8 ? t % 128 : (8 + t % 8) << (t % 128 / 8 - 1));
  GIVES(ON_GFX942(__builtin_amdgcn_cvt_pk_fp8_f32(__builtin_amdgcn_cvt_f32_fp8(t, 0), 1e9F, 7, true)),
        0x80000007 | t << 16);
  GIVES(ON_GFX942(__builtin_amdgcn_cvt_pk_bf8_f32(__builtin_amdgcn_cvt_f32_bf8(t, 0), 1.125F, 0, false)), 0x4000 | t);
}

// gfx950's 8-bit floats are the Open Compute Project's. These are some of their values, by that definition.
void gfx950_conversions() {
  hipDeviceProp_t properties;
  HIP(hipGetDeviceProperties(&properties, 0));
  if (properties.minor != 5) return;
#ifdef __gfx950__
#define ON_GFX950(expression) (expression)
  using Halves = f16 __attribute__((ext_vector_type(2)));
  using Shorts = i16 __attribute__((ext_vector_type(2)));
#else
#define ON_GFX950(expression) 0
#endif
  GIVES(ON_GFX950(u32(512 * __builtin_amdgcn_cvt_f32_fp8((t % 127) << 8, 1))),
        t % 127 < 8 ? t % 127 : (8 + t % 127 % 8) << (t % 127 / 8 - 1));
  GIVES(ON_GFX950(__builtin_amdgcn_cvt_pk_fp8_f32(__builtin_amdgcn_cvt_f32_fp8(t, 0), -1e9F, 7, true)),
        0xff000007 | (t == 255 ? 127 : t) << 16);
  GIVES(ON_GFX950(__builtin_amdgcn_cvt_pk_bf8_f32(__builtin_amdgcn_cvt_f32_bf8(t % 125, 0), 1.125F, 0, false)),
        0x3c00 | t % 125);
  // A bf8 is the upper byte of a half.
  GIVES(ON_GFX950(__builtin_bit_cast(u32, __builtin_amdgcn_cvt_scalef32_pk_f16_bf8(t % 125 << 16, 1, true))),
        t % 125 << 8);
  GIVES(ON_GFX950(u32(__builtin_amdgcn_cvt_scalef32_pk_f16_fp8(0x38 + t % 8, 8, false)[0])), 8 + t % 8);
  GIVES(ON_GFX950(__builtin_bit_cast(
            u32, __builtin_amdgcn_cvt_scalef32_pk_fp8_f16(Shorts{7, 0}, Halves{f16(8 + t % 8), -16}, 8, true))),
        0xc0380007 + (t % 8 << 16));
  // Each tie goes to the even neighbour.
  GIVES(ON_GFX950(u32(float(__bf16(float(256 + t))))), 256 + (t + (t % 4 == 3)) / 2 * 2);
  GIVES(ON_GFX950(__builtin_amdgcn_bitop3_b32(t, t * 3, t * 5, 0xca)), (t & t * 3) | (~t & t * 5));
}

int main() {
  in_one_group();
  in_many_groups();
  eight_bit_floats();
  gfx950_conversions();
  return finish();
}
