// One register of 32-bit values, and the few operations that differ between instruction sets.
// The ops are written once against these, and setup.py compiles them once for each set.
#pragma once

#include <immintrin.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

namespace mi_fast::cpu {

using Index = int64_t;

#ifdef __AVX512F__
constexpr int LANES = 16;
using Register = __m512i;
#define INTRINSIC(name) _mm512_##name
#else
constexpr int LANES = 8;
using Register = __m256i;
#define INTRINSIC(name) _mm256_##name
#endif

#define ALWAYS_INLINE inline __attribute__((always_inline))

constexpr int CACHE_LINE = 64;

using Floats = float __attribute__((vector_size(4 * LANES)));
using Ints = int32_t __attribute__((vector_size(4 * LANES)));
using Words = uint32_t __attribute__((vector_size(4 * LANES)));
using Halves = long long __attribute__((vector_size(2 * LANES)));  // LANES values of 16 bits.

// Passed in place of a number, it has a function compiled for that number.
template <int VALUE>
using Constant = std::integral_constant<int, VALUE>;

struct BFloat16 {
  uint16_t bits;
};

inline Index ceil_div(Index count, Index step) { return (count + step - 1) / step; }
inline Index round_up(Index count, Index step) { return ceil_div(count, step) * step; }

inline Floats broadcast(float value) { return INTRINSIC(set1_ps)(value); }
inline Words broadcast_word(uint32_t word) { return (Words)INTRINSIC(set1_epi32)(word); }
inline Floats maximum(Floats a, Floats b) { return INTRINSIC(max_ps)(a, b); }
inline Floats minimum(Floats a, Floats b) { return INTRINSIC(min_ps)(a, b); }
inline Floats square_root(Floats values) { return INTRINSIC(sqrt_ps)(values); }
inline Floats absolute(Floats values) { return (Floats)((Words)values & 0x7fffffffu); }
inline Ints nearest_integers(Floats values) { return (Ints)INTRINSIC(cvtps_epi32)(values); }
inline Floats to_floats(Ints values) { return INTRINSIC(cvtepi32_ps)((Register)values); }

inline Ints lane_numbers() {
  Ints numbers;
  for (int lane = 0; lane < LANES; ++lane) numbers[lane] = lane;
  return numbers;
}

// `values` in the first `count` lanes, and `other` in the rest.
ALWAYS_INLINE Floats first_lanes(Floats values, int count, float other = 0) {
  return count == LANES ? values : lane_numbers() < count ? values : broadcast(other);
}

// Calls `visit(first, count)` for each register's worth of `size` values. Only the last count may be below LANES.
template <typename Visit>
inline void for_each_vector(Index size, Visit visit) {
  Index first = 0;
  // The count is a constant here, so that the handling of partial registers compiles away.
  for (; first + LANES <= size; first += LANES) visit(first, Constant<LANES>{});
  if (first < size) visit(first, static_cast<int>(size - first));
}

inline uint64_t first_bytes(size_t count) { return count < 64 ? (uint64_t{1} << count) - 1 : ~uint64_t{0}; }

// A register from `bytes` bytes of memory, filled up with zeros.
template <typename Vector>
ALWAYS_INLINE Vector read(const void* source, size_t bytes = sizeof(Vector)) {
  Vector values{};
#ifdef __AVX512F__
  if (!__builtin_constant_p(bytes)) {
    const Register whole = _mm512_maskz_loadu_epi8(first_bytes(bytes), source);
    std::memcpy(&values, &whole, sizeof(Vector));
    return values;
  }
#endif
  std::memcpy(&values, source, bytes);
  return values;
}

template <typename Vector>
ALWAYS_INLINE void write(void* target, Vector values, size_t bytes = sizeof(Vector)) {
#ifdef __AVX512F__
  if (!__builtin_constant_p(bytes)) {
    Register whole{};
    std::memcpy(&whole, &values, sizeof(Vector));
    return _mm512_mask_storeu_epi8(target, first_bytes(bytes), whole);
  }
#endif
  std::memcpy(target, &values, bytes);
}

// For runs too short to be worth a call of memcpy.
template <typename T>
inline void copy(const T* source, Index size, T* target) {
  constexpr Index STEP = sizeof(Words) / sizeof(T);
  Index at = 0;
  for (; at + STEP <= size; at += STEP) write(target + at, read<Words>(source + at));
  const size_t rest = (size - at) * sizeof(T);
  if (rest) write(target + at, read<Words>(source + at, rest), rest);
}

// Each value's 16 bits in the low half of a word.
ALWAYS_INLINE Words load_bits(const BFloat16* source, int count) {
  return (Words)INTRINSIC(cvtepu16_epi32)(read<Halves>(source, count * sizeof(BFloat16)));
}

inline Halves to_bfloat16(Floats values) {
#ifdef __AVX512BF16__
  return (Halves)_mm512_cvtneps_pbh(values);
#else
  constexpr uint32_t NOT_A_NUMBER = 0x7fc0;
  const Words bits = (Words)values;
  const Words nearest_even = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
  using Shorts = uint16_t __attribute__((vector_size(2 * LANES)));
  return (Halves) __builtin_convertvector(values == values ? nearest_even : broadcast_word(NOT_A_NUMBER), Shorts);
#endif
}

ALWAYS_INLINE Floats load(const float* source, int count = LANES) {
  return read<Floats>(source, count * sizeof(float));
}
ALWAYS_INLINE Floats load(const BFloat16* source, int count = LANES) {
  return (Floats)(load_bits(source, count) << 16);
}

ALWAYS_INLINE void store(float* target, Floats values, int count = LANES) {
  write(target, values, count * sizeof(float));
}
ALWAYS_INLINE void store(BFloat16* target, Floats values, int count = LANES) {
  write(target, to_bfloat16(values), count * sizeof(BFloat16));
}

// Keeps each value's lowest byte.
ALWAYS_INLINE void store(uint8_t* target, Ints values, int count = LANES) {
#ifdef __AVX512F__
  write(target, _mm512_cvtepi32_epi8((Register)values), count);
#else
  using Bytes = uint8_t __attribute__((vector_size(LANES)));
  write(target, __builtin_convertvector(values, Bytes), count);
#endif
}

ALWAYS_INLINE void add_to(float* target, Floats values, int count = LANES) {
  store(target, load(target, count) + values, count);
}

template <typename From, typename To>
inline void convert(const From* source, To* target, Index size, float factor = 1) {
  for_each_vector(size, [&](Index at, auto count) { store(target + at, load(source + at, count) * factor, count); });
}

// The lanes of `a` and `b` in turns: their first halves in `low`, and their second halves in `high`.
inline void interleave(Words a, Words b, Words& low, Words& high) {
#ifdef __AVX512F__
  const Ints sources = (lane_numbers() >> 1) + (lane_numbers() & 1) * LANES;
  low = (Words)_mm512_permutex2var_epi32((Register)a, (Register)sources, (Register)b);
  high = (Words)_mm512_permutex2var_epi32((Register)a, (Register)(sources + LANES / 2), (Register)b);
#else
  const Register first = _mm256_unpacklo_epi32((Register)a, (Register)b);
  const Register second = _mm256_unpackhi_epi32((Register)a, (Register)b);
  low = (Words)_mm256_permute2x128_si256(first, second, 0x20);
  high = (Words)_mm256_permute2x128_si256(first, second, 0x31);
#endif
}

inline void transpose(Words (&square)[LANES]) {
#pragma GCC unroll 4
  for (int span = 1; span < LANES; span *= 2) {
    Words mixed[LANES];
#pragma GCC unroll 8
    for (int row = 0; row < LANES / 2; ++row)
      interleave(square[row], square[row + LANES / 2], mixed[2 * row], mixed[2 * row + 1]);
    std::copy_n(mixed, LANES, square);
  }
}

template <typename Combine>
inline float reduce_lanes(Floats values, Combine combine) {
#pragma GCC unroll 4
  for (int span = 1; span < LANES; span *= 2) {
    Words low, high;
    interleave((Words)values, (Words)values, low, high);
    values = combine((Floats)low, (Floats)high);
  }
  return values[0];
}

inline float sum_of(Floats values) {
  return reduce_lanes(values, [](Floats a, Floats b) { return a + b; });
}
inline float largest_of(Floats values) { return reduce_lanes(values, maximum); }
inline float smallest_of(Floats values) { return reduce_lanes(values, minimum); }

// exp(x) for x <= 0, to two units in the last place. NaN stays NaN.
ALWAYS_INLINE Floats exp_of_negative(Floats x) {
  constexpr float NEGLIGIBLE = -60;  // Below this the result is 0: later products would be slow subnormal numbers.
  constexpr float LOG2_E = 1.44269504f, LN2_HIGH = 0.693359375f, LN2_LOW = -2.12194440e-4f;
  constexpr float ROUNDER = 12582912.f + 127;  // Adding it leaves a rounded, biased exponent in the lowest bits.
  const Floats shifted = x * LOG2_E + ROUNDER;
  const Floats exponent = shifted - ROUNDER;
  const Floats rest = x - exponent * LN2_HIGH - exponent * LN2_LOW;
  Floats series = rest * 8.28929059e-3f + 4.18978221e-2f;
  series = series * rest + 1.66676521e-1f;
  series = series * rest + 4.99991506e-1f;
  series = series * rest + 9.99999701e-1f;
  series = series * rest + 1.f;
  const Floats power_of_two = (Floats)((Words)shifted << 23);
  return x < NEGLIGIBLE ? Floats{} : series * power_of_two;
}

}  // namespace mi_fast::cpu
