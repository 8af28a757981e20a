// Arithmetic of every type, against the host's.
#include "check.h"

template <class T>
void integers() {
  constexpr int last_bit = 8 * sizeof(T) - 1;
  SAME(T, T(u64(a) + u64(b) - u64(c)));
  SAME(T, T(u64(a) * u64(b) + u64(c)));
  SAME(T, T(b == 0 || b == T(-1) ? c : a / b + (a % b == c)));
  SAME(T, T((a < b ? a : b) ^ (a > c ? a : c)));
  SAME(T, T(T(u64(a) << (b & last_bit)) | T(c >> (b & last_bit))));
  SAME(T, T((a & b) | (~a & c)));
  SAME(T, int(a <= b) + 2 * int(b >= c) + 4 * int(a != c));
  SAME(T, float(a));
  SAME(T, double(a));
}

template <class T>
void floats() {
  SAME(T, T(a + b));
  SAME(T, T(T(a * b) - c));
  SAME(T, T(a / b));
  SAME(T, T(a < 0 ? -b : 2 * c));
  SAME(T, int(a < b) + 2 * int(!(a >= c)) + 4 * int(b == c) + 8 * int(a != a));
  SAME(T, int(__builtin_isinf(a) != 0) + 2 * int(__builtin_isnormal(b)) + 4 * int(__builtin_isfinite(c)));
  SAME(T, a > -30000 && a < 30000 ? int(a) : 0);
  SAME(T, double(a));
  SAME(T, float(a));
}

void bits() {
  SAME(u32, u32(u64(a) * b >> 32));
  SAME(i32, i64(a) * b + c);
  SAME(u32, (a & 0xffffff) * (b & 0xffffff) + c);
  SAME(u32, __builtin_bswap32(a) ^ __builtin_bitreverse32(b) ^ __builtin_rotateleft32(c, a));
  SAME(u64, __builtin_popcountll(a) + 100 * (b ? __builtin_clzll(b) : 64) + 10000 * __builtin_ffsll(i64(c)));
  SAME(u32, (a >> 5 & 0x3ff) + u32(i32(b << 7) >> 20) + (c >> 24));
  SAME(u32, a + b < a ? ~0U : a + b);
  SAME(u32, a > b ? a - b : 0);
  SAME(i32, a < -7 ? -7 : (a > 900 ? 900 : a));
}

void functions() {
  SAME(float, fmaf(a, b, c));
  SAME(double, fma(a, b, c));
  SAME(float, fminf(a, b) + fmaxf(b, c) + 0.0F);
  SAME(double, fmin(a, b) - fmax(b, c) + 0.0);
  SAME(float, fminf(fmaxf(a, 0), 1) + 0.0F);
  SAME(float, floorf(a) + ceilf(b) + rintf(c) + truncf(a));
  SAME(double, floor(a) + ceil(b) + rint(c) + trunc(a));
  SAME(float, copysignf(a, b) * fabsf(c));
  SAME(float, f16(a));
  SAME(f16, f16(float(a) * float(b) + float(c)));
  SAME(f16, fmaf(float(a), float(b), float(c)));
  SAME(double, a > -1e18 && a < 1e18 ? i64(a) : 0);
  NEAR(float, 1e-6, sqrtf(a));
  NEAR(double, 1e-15, sqrt(a));
  NEAR(float, 1e-6, expf(a));
  NEAR(float, 1e-6, logf(a));
  NEAR(float, 1e-5, sinf(a) + 2 * cosf(b) + 4);
  NEAR(float, 1e-5, tanhf(a));
  NEAR(double, 1e-14, exp(a));
  NEAR(double, 1e-14, log(a));
  NEAR(double, 1e-13, fabs(a) < 1e6 ? sin(a) : 0);
}

// Two values in one register, or in a pair.
template <class T>
void pairs() {
  using Pair = T __attribute__((ext_vector_type(2)));
  const auto mixed = [] __host__ __device__(T a, T b, T c) {
    Pair pair = Pair{a, b} * Pair{c, a};
    pair += Pair{b, b};
    pair = pair.yx - Pair{1, 1};
    return T(pair.x + pair.y);
  };
  compare<T>("pairs", 0, mixed);
}

int main() {
  integers<i8>();
  integers<u8>();
  integers<i16>();
  integers<u16>();
  integers<i32>();
  integers<u32>();
  integers<i64>();
  integers<u64>();
  floats<f16>();
  floats<float>();
  floats<double>();
  bits();
  functions();
  pairs<f16>();
  pairs<float>();
  pairs<u16>();
  return finish();
}
