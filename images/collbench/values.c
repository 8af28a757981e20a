/* What each rank sends, and what must arrive. Every value, and every partial result in any order, is a whole
 * number that its type holds exactly. Only an average of floats is rounded. */
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "collbench.h"

static const struct {
  size_t size;
  /* It holds every whole number up to 2 to this power, less one. */
  int exact_bits;
  int is_float, is_signed;
} types[TYPES] = {
    [INT8] = {1, 7, 0, 1},    [UINT8] = {1, 8, 0, 0},    [INT32] = {4, 31, 0, 1}, [UINT32] = {4, 32, 0, 0},
    [INT64] = {8, 52, 0, 1},  [UINT64] = {8, 52, 0, 0},  [HALF] = {2, 11, 1, 1},  [FLOAT] = {4, 24, 1, 1},
    [DOUBLE] = {8, 52, 1, 1}, [BFLOAT16] = {2, 8, 1, 1},
};

size_t size_of(enum type type) { return types[type].size; }

size_t elements_sent(struct call call, int ranks) {
  return call.collective == ALL_TO_ALL || call.collective == REDUCE_SCATTER ? call.count * ranks : call.count;
}

size_t elements_received(struct call call, int ranks) {
  return call.collective == ALL_TO_ALL || call.collective == ALL_GATHER ? call.count * ranks : call.count;
}

union element {
  int8_t int8;
  uint8_t uint8;
  int32_t int32;
  uint32_t uint32;
  int64_t int64;
  uint16_t bits16;
  float single;
  double wide;
};

/* For 0 and the normal numbers that fit, which are all that is ever written. */
static uint16_t half_of(double value) {
  int exponent;
  double fraction = frexp(fabs(value), &exponent);
  if (value == 0) return 0;
  return (value < 0) << 15 | (exponent + 14) << 10 | ((int)(fraction * 2048) - 1024);
}

static double from_half(uint16_t bits) {
  int exponent = bits >> 10 & 31, mantissa = bits & 1023;
  if (exponent == 31) return NAN;
  double size = exponent ? ldexp(1024 + mantissa, exponent - 25) : ldexp(mantissa, -24);
  return bits >> 15 ? -size : size;
}

static void put(void* buffer, enum type type, size_t index, double value) {
  union element element = {.int64 = (int64_t)value};
  if (type == DOUBLE) element.wide = value;
  if (type == FLOAT || type == BFLOAT16) element.single = (float)value;
  if (type == BFLOAT16) element.bits16 = element.uint32 >> 16;
  if (type == HALF) element.bits16 = half_of(value);
  memcpy((char*)buffer + index * size_of(type), &element, size_of(type));
}

static double get(const void* buffer, enum type type, size_t index) {
  union element element = {.int64 = 0};
  memcpy(&element, (const char*)buffer + index * size_of(type), size_of(type));
  if (type == BFLOAT16) element.uint32 <<= 16;
  switch (type) {
    case INT8: return element.int8;
    case INT32: return element.int32;
    case HALF: return from_half(element.bits16);
    case FLOAT:
    case BFLOAT16: return element.single;
    case DOUBLE: return element.wide;
    default: return (double)element.int64;
  }
}

/* Mixed, so that a piece in the wrong place shows. */
static uint64_t mix(size_t index, int from) {
  uint64_t bits = (index + 1) * 0x9e3779b97f4a7c15ULL + (from + 1) * 0xc2b2ae3d27d4eb4fULL;
  return (bits ^ bits >> 29) * 0xbf58476d1ce4e5b9ULL >> 11;
}

static double sent(struct call call, int from, int ranks, size_t index) {
  uint64_t bits = mix(index, from), most = (1ULL << types[call.type].exact_bits) - 1;
  double sign = types[call.type].is_signed && bits >> 52 ? -1 : 1;
  if (!reduces(call.collective) || call.operation == MINIMUM || call.operation == MAXIMUM) {
    return sign * (double)(bits & most);
  }
  /* Each index has its own order of the ranks. Those past the first few give what changes nothing. */
  uint64_t place = (from + mix(index, -1)) % ranks;
  if (call.operation == PRODUCT) return place < 4 ? sign * (double)(1 + bits % 3) : 1;
  /* RCCL scales each float before it adds them, so with both signs an average could be all rounding. */
  if (call.operation == AVERAGE) sign = 1;
  uint64_t share = most / ranks ? most / ranks : 1;
  return place < most ? sign * (double)(bits % (share + 1)) : 0;
}

static double reduced(struct call call, int ranks, size_t index) {
  double result = sent(call, 0, ranks, index);
  for (int from = 1; from < ranks; from++) {
    double value = sent(call, from, ranks, index);
    switch (call.operation) {
      case PRODUCT: result *= value; break;
      case MAXIMUM: result = fmax(result, value); break;
      case MINIMUM: result = fmin(result, value); break;
      default: result += value;
    }
  }
  if (call.operation != AVERAGE) return result;
  return types[call.type].is_float ? result / ranks : trunc(result / ranks);
}

static double expected(struct call call, int rank, int ranks, size_t index) {
  size_t count = call.count;
  switch (call.collective) {
    case ALL_REDUCE: return reduced(call, ranks, index);
    case REDUCE_SCATTER: return reduced(call, ranks, rank * count + index);
    case ALL_GATHER: return sent(call, (int)(index / count), ranks, index % count);
    case ALL_TO_ALL: return sent(call, (int)(index / count), ranks, rank * count + index % count);
    case SEND_RECEIVE: return sent(call, (rank + ranks - 1) % ranks, ranks, index);
    default: return sent(call, 0, ranks, index);
  }
}

void fill_sent(void* buffer, struct call call, int rank, int ranks) {
  for (size_t index = 0; index < elements_sent(call, ranks); index++) {
    put(buffer, call.type, index, sent(call, rank, ranks, index));
  }
}

void fill_wrong(void* buffer, struct call call, int rank, int ranks) {
  for (size_t index = 0; index < elements_received(call, ranks); index++) {
    put(buffer, call.type, index, expected(call, rank, ranks, index) == 0);
  }
}

long count_wrong(const void* buffer, struct call call, int rank, int ranks) {
  int is_rounded = reduces(call.collective) && call.operation == AVERAGE && types[call.type].is_float;
  /* One rounding for the scale, one for the products and one for each addition. */
  double tolerance = is_rounded ? fmin(ldexp(ranks + 2, -types[call.type].exact_bits), 0.5) : 0;
  long wrong = 0;
  for (size_t index = 0; index < elements_received(call, ranks); index++) {
    double right = expected(call, rank, ranks, index);
    wrong += !(fabs(get(buffer, call.type, index) - right) <= tolerance * fabs(right));
  }
  return wrong;
}
