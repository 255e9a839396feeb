/* The steps between the int8 matrix products of an encoder layer, each in one pass over memory.
 * Compiled for the local CPU by kernels.py, which defines HEAD_SIZE. */
#include <math.h>
#include <omp.h>
#include <stdint.h>

typedef float floats __attribute__((vector_size(64), aligned(4)));
typedef int32_t ints __attribute__((vector_size(64), aligned(4)));

/* A vector holds 4 dimensions of each of 4 heads, so a group of 4 heads is this many vectors. */
enum { LANES = 16, VECTORS = HEAD_SIZE / 4, GROUP = LANES * VECTORS };

/* The real values are sums[row][column] * row_scales[row] * column_scales[column] + bias[column]. */
typedef struct {
    const int32_t *sums;
    const float *row_scales, *column_scales, *bias;
    int64_t rows, columns;
} Sums;

/* The real values are values[row][column] * scales[row]. */
typedef struct {
    int8_t *values;
    float *scales;
} Quantized;

static inline void dequantize(Sums p, int64_t row, int64_t first, int64_t n, float *out) {
    const int32_t *sums = p.sums + row * p.columns + first;
    const float scale = p.row_scales[row], *scales = p.column_scales + first, *bias = p.bias + first;
#pragma omp simd
    for (int64_t i = 0; i < n; i++) out[i] = sums[i] * scale * scales[i] + bias[i];
}

static inline void quantize_row(const float *x, int64_t n, Quantized out, int64_t row) {
    /* Without their signs, floats order as their bits do, and a NaN comes out on top. */
    union { int32_t bits; float value; } largest = {.value = 1e-12f};
    int32_t top = largest.bits;
#pragma omp simd reduction(max : top)
    for (int64_t i = 0; i < n; i++) {
        int32_t bits = ((const int32_t *)x)[i] & INT32_MAX;
        top = bits > top ? bits : top;
    }
    largest.bits = top;
    const float factor = 127 / largest.value;
    int8_t *values = out.values + row * n;
#pragma omp simd
    for (int64_t i = 0; i < n; i++) values[i] = (int8_t)(int32_t)rintf(x[i] * factor);
    out.scales[row] = largest.value / 127;
}

/* `smoothing` has a factor for each of the n columns, and then an offset for each. */
void quantize(const float *x, const float *smoothing, int64_t rows, int64_t n, Quantized out) {
#pragma omp parallel for
    for (int64_t row = 0; row < rows; row++) {
        float scaled[n];
#pragma omp simd
        for (int64_t i = 0; i < n; i++) scaled[i] = x[row * n + i] * smoothing[i] + smoothing[n + i];
        quantize_row(scaled, n, out, row);
    }
}

/* Each sum becomes its real value, as a float in the same place. */
void to_floats(Sums p) {
#pragma omp parallel for
    for (int64_t row = 0; row < p.rows; row++)
        dequantize(p, row, 0, p.columns, (float *)p.sums + row * p.columns);
}

/* hidden = LayerNorm(hidden + product), and that smoothed, in int8, for the next product. */
void add_and_normalize(Sums p, float *hidden, const float *weight, const float *bias,
                       float epsilon, const float *smoothing, Quantized out) {
    const int64_t n = p.columns;
#pragma omp parallel for
    for (int64_t row = 0; row < p.rows; row++) {
        float x[n], *h = hidden + row * n, sum = 0, squares = 0;
        dequantize(p, row, 0, n, x);
#pragma omp simd reduction(+ : sum)
        for (int64_t i = 0; i < n; i++) sum += x[i] += h[i];
        const float mean = sum / n;
#pragma omp simd reduction(+ : squares)
        for (int64_t i = 0; i < n; i++) squares += (x[i] - mean) * (x[i] - mean);
        const float factor = 1 / sqrtf(squares / n + epsilon);
#pragma omp simd
        for (int64_t i = 0; i < n; i++) {
            h[i] = (x[i] - mean) * factor * weight[i] + bias[i];
            x[i] = h[i] * smoothing[i] + smoothing[n + i];
        }
        quantize_row(x, n, out, row);
    }
}

/* The exact GELU, with erfc within 3e-7 by formula 7.1.28 of Abramowitz and Stegun. */
void gelu(Sums p, const float *smoothing, Quantized out) {
#pragma omp parallel for
    for (int64_t row = 0; row < p.rows; row++) {
        float x[p.columns];
        dequantize(p, row, 0, p.columns, x);
#pragma omp simd
        for (int64_t i = 0; i < p.columns; i++) {
            const float size = fabsf(x[i]), z = (size < 8 ? size : 8) * 0.70710678f;
            float t = 0.0001520143f + z * (0.0002765672f + z * 0.0000430638f);
            t = 1 + z * (0.0705230784f + z * (0.0422820123f + z * (0.0092705272f + z * t)));
            t *= t, t *= t, t *= t, t *= t;
            x[i] = 0.5f * (x[i] + size - size / t) * smoothing[i] + smoothing[p.columns + i];
        }
        quantize_row(x, p.columns, out, row);
    }
}

static inline floats larger(floats a, floats b) {
    const ints first = a > b;
    return (floats)((first & (ints)a) | (~first & (ints)b));
}

/* 2^x for x <= 0, within 1e-4: a Taylor series for the fraction, the rest added to the exponent. */
static inline floats power_of_two(floats x) {
    x = larger(x, (floats){0} - 60);
    const floats rounded = x + 12582912.0f; /* 1.5 * 2^23 leaves the nearest integer in low bits. */
    const floats f = x - (rounded - 12582912.0f);
    const floats y = 1 + f * (0.69314718f + f * (0.24022651f + f * (0.05550411f + f * 0.00961813f)));
    return (floats)((ints)y + ((ints)rounded << 23));
}

/* Four heads of one query over the tokens in `seen`. The queries are scaled to give base 2. */
static inline void attend_query(const floats *query, const floats *keys, const floats *values,
                                const int32_t *seen, int count, floats *logits, floats *out) {
    floats top = (floats){0} - INFINITY, total = {0}, sums[VECTORS] = {0};
    for (int j = 0; j < count; j++) {
        const floats *key = keys + seen[j] * VECTORS;
        floats dot = query[0] * key[0];
        for (int v = 1; v < VECTORS; v++) dot += query[v] * key[v];
        dot += __builtin_shuffle(dot, (ints){1, 0, 3, 2, 5, 4, 7, 6, 9, 8, 11, 10, 13, 12, 15, 14});
        dot += __builtin_shuffle(dot, (ints){2, 3, 0, 1, 6, 7, 4, 5, 10, 11, 8, 9, 14, 15, 12, 13});
        top = larger(top, logits[j] = dot);
    }
    for (int j = 0; j < count; j++) {
        const floats *value = values + seen[j] * VECTORS, weight = power_of_two(logits[j] - top);
        total += weight;
        for (int v = 0; v < VECTORS; v++) sums[v] += weight * value[v];
    }
    total = 1 / total;
    for (int v = 0; v < VECTORS; v++) out[v] = sums[v] * total;
}

/* Attention over exactly the keys that a Packing lets each token see.
 * `scratch` has longest * (2 * GROUP + LANES) floats for each of the `threads`. */
void attend(Sums qkv, int64_t sequences, const int64_t *starts, const int64_t *lengths,
            const int64_t *stems, const int64_t *parents, int64_t longest, float *scratch,
            int64_t threads, float *context) {
    const int64_t width = qkv.columns / 3, groups = width / GROUP;
#pragma omp parallel for schedule(dynamic) num_threads(threads)
    for (int64_t task = 0; task < sequences * groups; task++) {
        const int64_t sequence = task / groups, column = task % groups * GROUP;
        const int64_t start = starts[sequence], length = lengths[sequence], stem = stems[sequence];
        floats *keys = (floats *)(scratch + omp_get_thread_num() * longest * (2 * GROUP + LANES));
        floats *values = keys + length * VECTORS, *logits = values + length * VECTORS;
        int32_t seen[length];
        for (int token = 0; token < length; token++) {
            dequantize(qkv, start + token, width + column, GROUP, (float *)keys + token * GROUP);
            dequantize(qkv, start + token, 2 * width + column, GROUP, (float *)values + token * GROUP);
            seen[token] = token;
        }
        for (int token = 0; token < length; token++) {
            int count = stem;
            for (int node = token; node >= stem; node = parents[start + node]) seen[count++] = node;
            floats query[VECTORS], *out = (floats *)(context + (start + token) * width + column);
            dequantize(qkv, start + token, column, GROUP, (float *)query);
            attend_query(query, keys, values, seen, count, logits, out);
        }
    }
}
