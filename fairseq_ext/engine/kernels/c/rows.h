/* What happens to one row between two products: norms and activations. */

typedef struct { const float *weight, *bias; float epsilon; int64_t centres; } Norm;

enum Activation { RELU, GELU, TANH_GELU, SILU };

/* A norm without a weight is none. */
static void normalize(const Norm *norm, const float *x, int64_t n, float *out) {
    const float *weight = norm->weight, *bias = norm->bias;
    if (!weight) {
        if (out != x) memcpy(out, x, 4 * n);
        return;
    }
    float sum = 0, squares = 0;
    if (norm->centres) {
#pragma omp simd reduction(+ : sum)
        for (int64_t i = 0; i < n; i++) sum += x[i];
    }
    const float mean = sum / n;
#pragma omp simd reduction(+ : squares)
    for (int64_t i = 0; i < n; i++) squares += (x[i] - mean) * (x[i] - mean);
    const float factor = 1 / sqrtf(squares / n + norm->epsilon);
    SIMD for (int64_t i = 0; i < n; i++) out[i] = (x[i] - mean) * factor * weight[i] + bias[i];
}

INLINE float sigmoid(float x) { return 1 / (1 + power_of_two(-LOG2_E * x)); }

/* With erfc within 3e-7, by formula 7.1.28 of Abramowitz and Stegun. */
INLINE float gelu(float x) {
    const float size = fabsf(x), z = (size < 8 ? size : 8) * 0.70710678f;
    float t = 0.0001520143f + z * (0.0002765672f + z * 0.0000430638f);
    t = 1 + z * (0.0705230784f + z * (0.0422820123f + z * (0.0092705272f + z * t)));
    t *= t, t *= t, t *= t, t *= t;
    return 0.5f * (x + size - size / t);
}

#define EACH(value) SIMD for (int64_t i = 0; i < n; i++) { const float x = row[i]; row[i] = value; } break

static void activate(int64_t activation, float *row, int64_t n) {
    switch (activation) {
    case RELU: EACH(x < 0 ? 0 : x);
    case GELU: EACH(gelu(x));
    case TANH_GELU: EACH(x * sigmoid(1.59576912f * (x + 0.044715f * x * x * x)));
    case SILU: EACH(x * sigmoid(x));
    }
}
