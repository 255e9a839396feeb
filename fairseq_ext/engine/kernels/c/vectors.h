/* Vectors of the widest size that this build has, and the few functions that need them. */

#include <immintrin.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef __AVX512F__
#define LANES 16
#else
#define LANES 8
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 32")
#define SIMD _Pragma("omp simd")
#define LOG2_E 1.44269504f

typedef float floats __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int32_t ints __attribute__((vector_size(4 * LANES), aligned(4)));
typedef union { float value; int32_t bits; } Bits;

INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
INLINE int64_t round_up(int64_t a, int64_t multiple) { return divide_up(a, multiple) * multiple; }

/* 2^x within 3e-6: a Taylor series for the fraction, and the rest added to the exponent. */
INLINE float power_of_two(float x) {
    x = x < -60 ? -60 : x;
    x = x > 60 ? 60 : x;
    const Bits rounded = {x + 12582912.0f}; /* 1.5 * 2^23 leaves the nearest integer in low bits. */
    const float f = x - (rounded.value - 12582912.0f);
    const float tail = 0.05550411f + f * (0.00961813f + f * 0.00133336f);
    Bits result = {1 + f * (0.69314718f + f * (0.24022651f + f * tail))};
    result.bits += (uint32_t)rounded.bits << 23;
    return result.value;
}

/* A bit for each of the LANES numbers that is not 0. */
INLINE uint64_t nonzero_bits(const float *x) {
#if LANES == 16
    return _mm512_cmp_ps_mask(_mm512_loadu_ps(x), _mm512_setzero_ps(), _CMP_NEQ_UQ);
#else
    return _mm256_movemask_ps(_mm256_cmp_ps(_mm256_loadu_ps(x), _mm256_setzero_ps(), _CMP_NEQ_UQ));
#endif
}

/* A bit for each of the LANES numbers that is at least `floor`. */
INLINE uint64_t bits_from(const float *x, float floor) {
#if LANES == 16
    return _mm512_cmp_ps_mask(_mm512_loadu_ps(x), _mm512_set1_ps(floor), _CMP_GE_OQ);
#else
    return _mm256_movemask_ps(_mm256_cmp_ps(_mm256_loadu_ps(x), _mm256_set1_ps(floor), _CMP_GE_OQ));
#endif
}

INLINE float sum_of_lanes(floats x) {
#if LANES == 16
    return _mm512_reduce_add_ps((__m512)x);
#else
    return ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7]));
#endif
}

/* A square of LANES vectors, in place. Each round interleaves its two halves. */
INLINE void transpose(floats *square) {
    ints low;
    UNROLLED for (int i = 0; i < LANES; i++) low[i] = i / 2 + i % 2 * LANES;
    UNROLLED for (int round = 0; round < (LANES == 16 ? 4 : 3); round++) {
        floats mixed[LANES];
        UNROLLED for (int i = 0; i < LANES / 2; i++) {
            mixed[2 * i] = __builtin_shuffle(square[i], square[i + LANES / 2], low);
            mixed[2 * i + 1] = __builtin_shuffle(square[i], square[i + LANES / 2], low + LANES / 2);
        }
        UNROLLED for (int i = 0; i < LANES; i++) square[i] = mixed[i];
    }
}
