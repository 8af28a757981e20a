// Runs a function on the emulated GPU and on the host, with the same inputs, and compares the results.
#pragma once

#include <hip/hip_runtime.h>

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <random>
#include <type_traits>
#include <vector>

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using i8 = int8_t;
using i16 = int16_t;
using i32 = int32_t;
using i64 = int64_t;
using f16 = _Float16;

inline int passes = 0;
inline int failures = 0;

inline void expect(bool holds, const char* what) {
  (holds ? passes : failures)++;
  if (!holds) std::printf("FAILED: %s\n", what);
}

#define EXPECT(...) expect((__VA_ARGS__), #__VA_ARGS__)

#define HIP(...)                                                               \
  do {                                                                         \
    const hipError_t error = (__VA_ARGS__);                                    \
    if (error != hipSuccess) {                                                 \
      std::printf("FAILED: %s: %s\n", #__VA_ARGS__, hipGetErrorString(error)); \
      std::exit(1);                                                            \
    }                                                                          \
  } while (false)

inline int finish() {
  hipDeviceProp_t properties;
  HIP(hipGetDeviceProperties(&properties, 0));
  std::printf("%d checks hold and %d fail on %s\n", passes, failures, properties.name);
  return failures > 0;
}

// An array that the host and the GPU both reach.
template <class T>
struct Shared {
  explicit Shared(size_t count) {
    HIP(hipMallocManaged(&items, count * sizeof(T)));
    std::memset(static_cast<void*>(items), 0, count * sizeof(T));
  }
  Shared(const Shared&) = delete;
  ~Shared() { HIP(hipFree(items)); }
  T& operator[](size_t index) { return items[index]; }

  T* items = nullptr;
};

template <class T>
constexpr bool is_floating = std::is_floating_point_v<T> || std::is_same_v<T, f16>;

// Edge cases, small numbers and any bits at all, a third of each.
template <class T>
T some_value(std::mt19937_64& random) {
  const u64 bits = random();
  const u64 kind = random() % 3;
  T value;
  std::memcpy(&value, &bits, sizeof value);
  if constexpr (is_floating<T>) {
    const float edges[] = {0, -0.0F, 1, -1, 0.5, 2.5, -3.5, 65504, 1e-7F, 1e-40F, INFINITY, -INFINITY, NAN};
    if (kind == 0) return static_cast<T>(edges[bits % std::size(edges)]);
    if (kind == 1 || value != value) return static_cast<T>(static_cast<float>(static_cast<i16>(bits)) / 300);
  } else {
    using Limits = std::numeric_limits<T>;
    const T edges[] = {0, 1, static_cast<T>(-1), Limits::min(), Limits::max(), Limits::max() / 2 + 1};
    if (kind == 0) return edges[bits % std::size(edges)];
    if (kind == 1) return static_cast<T>(static_cast<i8>(bits));
  }
  return value;
}

// With no tolerance, floats must have the same bits, or both be NaN.
template <class T>
bool agree(T got, T right, double tolerance) {
  if constexpr (is_floating<T>) {
    const auto [a, b] = std::pair<double, double>(got, right);
    if (a != a || b != b) return a != a && b != b;
    if (tolerance > 0) return a == b || std::abs(a - b) <= tolerance * std::max(std::abs(b), 1e-3);
  }
  return std::memcmp(&got, &right, sizeof got) == 0;
}

// Not a whole number of waves.
constexpr int case_count = 1000;

template <class Result, class T, class Function>
__global__ void in_lanes(Result* results, const T* inputs, Function function) {
  const u32 index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < case_count) results[index] = function(inputs[3 * index], inputs[3 * index + 1], inputs[3 * index + 2]);
}

// The inputs are the same in all lanes, so the compiler uses the scalar unit where it can.
template <class Result, class T, class Function>
__global__ void in_scalars(Result* __restrict__ results, const T* __restrict__ inputs, Function function) {
  const u32 index = blockIdx.x;
  results[index] = function(inputs[3 * index], inputs[3 * index + 1], inputs[3 * index + 2]);
}

template <class T, class Function>
void compare(const char* what, double tolerance, Function function) {
  using Result = decltype(function(T{}, T{}, T{}));
  std::mt19937_64 random(1);
  Shared<T> inputs(3 * case_count);
  for (int index = 0; index < 3 * case_count; index++) inputs[index] = some_value<T>(random);
  Shared<Result> by_lanes(case_count);
  Shared<Result> by_scalars(case_count);
  in_lanes<<<(case_count + 127) / 128, 128>>>(by_lanes.items, inputs.items, function);
  in_scalars<<<case_count, 1>>>(by_scalars.items, inputs.items, function);
  HIP(hipGetLastError());
  HIP(hipDeviceSynchronize());
  bool holds = true;
  for (size_t index = 0; index < case_count && holds; index++) {
    const T* input = &inputs[3 * index];
    const Result right = function(input[0], input[1], input[2]);
    holds = agree(by_lanes[index], right, tolerance) && agree(by_scalars[index], right, tolerance);
    if (holds) continue;
    std::printf("%zu-byte inputs %.17g, %.17g, %.17g give %.17g and %.17g, not %.17g\n", sizeof(T), double(input[0]),
                double(input[1]), double(input[2]), double(by_lanes[index]), double(by_scalars[index]), double(right));
  }
  expect(holds, what);
}

// The expression is of `a`, `b` and `c`, which have the type T.
#define NEAR(T, tolerance, ...) \
  compare<T>(#T ": " #__VA_ARGS__, tolerance, [] __host__ __device__(T a, T b, T c) { return __VA_ARGS__; })
#define SAME(T, ...) NEAR(T, 0, __VA_ARGS__)
