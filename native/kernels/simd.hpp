// Vectors as wide as the target allows, and the few operations that C++ does not give them.
// Everything under kernels/ has internal linkage, so that no target's code can stand in for another's.
#pragma once

#include <stddef.h>
#include <stdint.h>
#if defined(__x86_64__)
#include <immintrin.h>
#endif

#define INLINE inline __attribute__((always_inline))
#if defined(__clang__)
// Given a count, Clang does not unroll early enough to keep arrays of sums in registers.
#define UNROLLED _Pragma("unroll")
#else
#define UNROLLED _Pragma("GCC unroll 32")
#endif

namespace gaussmix {
namespace {

#if defined(__AVX512F__)
constexpr size_t kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr size_t kVectorBytes = 32;
#else
constexpr size_t kVectorBytes = 16;
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
constexpr bool kManyRegisters = true;  // 32 rather than 16
#else
constexpr bool kManyRegisters = false;
#endif

template <class T, size_t Bytes>
struct VectorOf {
  typedef T type __attribute__((vector_size(Bytes)));
};

template <class T>
struct Traits;

template <>
struct Traits<double> {
  using Int = int64_t;
  using Unsigned = uint64_t;
  static constexpr int mantissa = 52, bias = 1023, log_terms = 11;
  // Chebyshev fit of (2^f − 1) / f on [−½, ½], highest power first.
  static constexpr double exp2[] = {4.4549605981865186e-10, 7.072585949269223e-09, 1.0178062445845774e-07,
                                    1.321544258792169e-06,  1.525273382983612e-05, 0.0001540353044173605,
                                    0.0013333558146416936,  0.009618129107606888,  0.0555041086648216,
                                    0.24022650695910097,    0.6931471805599453};
};

template <>
struct Traits<float> {
  using Int = int32_t;
  using Unsigned = uint32_t;
  static constexpr int mantissa = 23, bias = 127, log_terms = 5;
  static constexpr float exp2[] = {0.0001545316294512069, 0.0013390863364671234, 0.009618082557277852,
                                   0.05550357114219078,   0.24022650760568126,   0.6931471880262288};
};

template <class T>
using Vec = typename VectorOf<T, kVectorBytes>::type;
template <class T>
using IntVec = typename VectorOf<typename Traits<T>::Int, kVectorBytes>::type;
template <class T>
using Bits = typename VectorOf<typename Traits<T>::Unsigned, kVectorBytes>::type;
template <class T>
constexpr size_t kLanes = kVectorBytes / sizeof(T);

constexpr double kInfinity = __builtin_inf();
// The lowest cutoff for exp, with which reported probabilities keep the whole range of normal numbers.
constexpr double kUnderflow = -707;
constexpr double kHalfLog2Pi = 0.91893853320467274178;

template <class T>
INLINE T lesser(T a, T b) {
  return a < b ? a : b;
}

template <class T>
INLINE T greater(T a, T b) {
  return a > b ? a : b;
}

INLINE size_t divide_up(size_t a, size_t b) { return (a + b - 1) / b; }

template <class T>
INLINE Vec<T> splat(T value) {
  return value - Vec<T>{};
}

template <class V, class T>
INLINE V load(const T* from) {
  V value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class V, class T>
INLINE void store(T* to, V value) {
  __builtin_memcpy(to, &value, sizeof value);
}

// Stops the compiler from reading a value from memory again at each use.
template <class V>
INLINE V in_register(V value) {
#if defined(__x86_64__)
  asm("" : "+v"(value));
#endif
  return value;
}

template <class T>
INLINE double sum_lanes(Vec<T> value) {
  double sum = 0;
  for (size_t lane = 0; lane < kLanes<T>; ++lane) sum += value[lane];
  return sum;
}

// A bit for each lane that is not zero. NaN is not zero.
template <class T>
INLINE uint64_t nonzero_lanes(Vec<T> value) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 8)
    return _mm512_cmp_pd_mask(value, Vec<T>{}, _CMP_NEQ_UQ);
  else
    return _mm512_cmp_ps_mask(value, Vec<T>{}, _CMP_NEQ_UQ);
#elif defined(__AVX2__)
  if constexpr (sizeof(T) == 8)
    return _mm256_movemask_pd((Vec<T>)(value != 0));
  else
    return _mm256_movemask_ps((Vec<T>)(value != 0));
#else
  uint64_t bits = 0;
  for (size_t lane = 0; lane < kLanes<T>; ++lane) bits |= uint64_t(value[lane] != 0) << lane;
  return bits;
#endif
}

template <size_t... I>
struct Indices {};
template <size_t N, size_t... I>
struct CountTo : CountTo<N - 1, N - 1, I...> {};
template <size_t... I>
struct CountTo<0, I...> : Indices<I...> {};

// Picks lanes from those of a, followed by those of b.
template <size_t... I, class V>
INLINE V shuffled(V a, V b) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, I...);
#else
  using Order = decltype(a < b);
  return __builtin_shuffle(a, b, Order{I...});
#endif
}

// The sums of neighbouring lanes of a, followed by those of b.
template <class V, size_t... I>
INLINE V add_pairs(V a, V b, Indices<I...>) {
  return shuffled<2 * I...>(a, b) + shuffled<(2 * I + 1)...>(a, b);
}

// Adds the lanes of sums[i] into out[i]. Up to a vector past the end has zero added to it.
template <class T, size_t N, size_t Spread = kLanes<T>>
INLINE void fold(const Vec<T> (&sums)[N], double* out) {
  if constexpr (Spread > 1) {
    Vec<T> halved[(N + 1) / 2];
    UNROLLED for (size_t i = 0; i < N; i += 2) {
      halved[i / 2] = add_pairs(sums[i], i + 1 < N ? sums[i + 1] : Vec<T>{}, CountTo<kLanes<T>>{});
    }
    fold<T, (N + 1) / 2, Spread / 2>(halved, out);
  } else {
    using Part = typename VectorOf<T, kLanes<double> * sizeof(T)>::type;
    UNROLLED for (size_t i = 0; i < N * kLanes<T>; i += kLanes<double>) {
      const Part part = load<Part>(reinterpret_cast<const T*>(sums) + i);
      store(out + i, load<Vec<double>>(out + i) + __builtin_convertvector(part, Vec<double>));
    }
  }
}

// Replaces each x ≤ 0 by exp(x), or by 0 where x is below the cutoff or NaN.
// The N vectors advance together, which hides the polynomial's latency.
template <class T, size_t N>
INLINE void exp_in_place(Vec<T> (&x)[N], T cutoff) {
  constexpr T log2e = T(1.4426950408889634074);
  constexpr T rounder = T(1.5) * T(uint64_t(1) << Traits<T>::mantissa);
  constexpr size_t terms = sizeof(Traits<T>::exp2) / sizeof(T);
  Vec<T> rounded[N], fraction[N], power[N];
  UNROLLED for (size_t i = 0; i < N; ++i) {
    rounded[i] = x[i] * log2e + rounder;
    fraction[i] = x[i] * log2e - (rounded[i] - rounder);
    power[i] = splat(Traits<T>::exp2[0]);
  }
  UNROLLED for (size_t term = 1; term <= terms; ++term) {
    const T coefficient = term < terms ? Traits<T>::exp2[term] : 1;
    UNROLLED for (size_t i = 0; i < N; ++i) power[i] = power[i] * fraction[i] + coefficient;
  }
  UNROLLED for (size_t i = 0; i < N; ++i) {
    const Bits<T> scaled = (Bits<T>)power[i] + ((Bits<T>)rounded[i] << Traits<T>::mantissa);
    x[i] = x[i] > cutoff ? (Vec<T>)scaled : Vec<T>{};
  }
}

// The log of positive normal numbers: x = 2^e m with m near 1, and log m = 2 atanh((m − 1) / (m + 1)).
// As for exp, the N vectors advance together.
template <class T, size_t N>
INLINE void log_in_place(Vec<T> (&x)[N]) {
  constexpr int mantissa = Traits<T>::mantissa, last = Traits<T>::log_terms - 1;
  constexpr T unit = T(uint64_t(1) << mantissa);
  const Bits<T> one = (Bits<T>)splat<T>(1);
  Vec<T> s[N], square[N], series[N];
  UNROLLED for (size_t i = 0; i < N; ++i) {
    const Bits<T> biased = ((Bits<T>)x[i] + (one - (Bits<T>)splat<T>(0.70710678118654752))) >> mantissa;
    const Vec<T> near_one = (Vec<T>)((Bits<T>)x[i] - (biased << mantissa) + one);
    x[i] = (Vec<T>)(biased | (Bits<T>)splat(unit)) - (unit + Traits<T>::bias);
    s[i] = (near_one - 1) / (near_one + 1), square[i] = s[i] * s[i];
    series[i] = splat(T(2.0 / (2 * last + 1)));
  }
  UNROLLED for (int term = last - 1; term >= 0; --term) {
    UNROLLED for (size_t i = 0; i < N; ++i) series[i] = series[i] * square[i] + T(2.0 / (2 * term + 1));
  }
  UNROLLED for (size_t i = 0; i < N; ++i) x[i] = x[i] * T(0.69314718055994530942) + s[i] * series[i];
}

template <class T>
INLINE Vec<T> log_of(Vec<T> x) {
  Vec<T> one[] = {x};
  log_in_place<T>(one);
  return one[0];
}

template <size_t N>
struct Size {
  static constexpr size_t value = N;
};

// Calls body(Size<size>) for a size in 1..Most that is known only at run time.
template <size_t Most, class Body>
INLINE void with_size(size_t size, Body body) {
  if constexpr (Most > 1) {
    if (size < Most) return with_size<Most - 1>(size, body);
  }
  body(Size<Most>{});
}

// Columns go in blocks of a fixed width. The remainder comes first, where it has the least to multiply.
INLINE size_t head_size(size_t d, size_t width) { return (d - 1) % width + 1; }

}  // namespace
}  // namespace gaussmix
