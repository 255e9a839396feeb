/* Attention over a few keys with its gradient, for training. It reads packed tokens where they lie. */

typedef struct {
    int64_t rows, heads, size, length;
    int64_t query_stride, key_stride;
    const float *queries, *keys, *values;
    const int64_t *key_rows; /* [rows][length], the keys of each query */
    const float *mask;       /* [rows][heads][length], added to the logits */
    float *weights;          /* The same shape. The gradient reads what the forward pass left here. */
    float scale;
} ShortAttention;

/* Those of the queries, keys and values lie as they do, and are added to. */
typedef struct { const float *outputs; float *queries, *keys, *values, *mask; } Gradients;

#define LARGEST_HEAD 128
#define HIDDEN -1e30f

INLINE float dot(const floats *own, const float *other, int vectors) {
    floats sums = own[0] * *(const floats *)other;
    for (int v = 1; v < vectors; v++) sums += own[v] * ((const floats *)other)[v];
    return sum_of_lanes(sums);
}

INLINE void add_scaled(floats *to, float factor, const floats *from, int vectors) {
    for (int v = 0; v < vectors; v++) to[v] += factor * from[v];
}

INLINE void attend_head(ShortAttention a, int64_t row, int64_t head, float *outputs, int vectors) {
    const int64_t place = row * a.heads + head, *key_rows = a.key_rows + row * a.length;
    const float *mask = a.mask + place * a.length, *keys = a.keys + head * a.size, *values = a.values + head * a.size;
    float *weights = a.weights + place * a.length, top = -INFINITY, total = 0;
    floats query[LARGEST_HEAD / LANES], mixed[LARGEST_HEAD / LANES];
    for (int v = 0; v < vectors; v++) {
        query[v] = a.scale * ((const floats *)(a.queries + row * a.query_stride + head * a.size))[v];
        mixed[v] = (floats){0};
    }
    for (int64_t i = 0; i < a.length; i++) {
        weights[i] = mask[i] < HIDDEN ? -INFINITY : mask[i] + dot(query, keys + key_rows[i] * a.key_stride, vectors);
        top = weights[i] > top ? weights[i] : top;
    }
    for (int64_t i = 0; i < a.length; i += 8) /* The length is a multiple of 8. */
        SIMD for (int64_t j = i; j < i + 8; j++) weights[j] = mask[j] < HIDDEN ? 0 : power_of_two((weights[j] - top) * LOG2_E);
    for (int64_t i = 0; i < a.length; i++)
        if (!(mask[i] < HIDDEN)) {
            add_scaled(mixed, weights[i], (const floats *)(values + key_rows[i] * a.key_stride), vectors);
            total += weights[i];
        }
    const float share = 1 / total;
    for (int64_t i = 0; i < a.length; i += 8) SIMD for (int64_t j = i; j < i + 8; j++) weights[j] *= share;
    for (int v = 0; v < vectors; v++) ((floats *)(outputs + place * a.size))[v] = share * mixed[v];
}

INLINE void differentiate_head(ShortAttention a, int64_t row, int64_t head, Gradients g, int vectors) {
    const int64_t place = row * a.heads + head, *key_rows = a.key_rows + row * a.length;
    const int64_t query_at = row * a.query_stride + head * a.size;
    const float *weights = a.weights + place * a.length;
    float *slopes = g.mask + place * a.length, mean = 0;
    floats query[LARGEST_HEAD / LANES], given[LARGEST_HEAD / LANES], for_query[LARGEST_HEAD / LANES];
    for (int v = 0; v < vectors; v++) {
        query[v] = ((const floats *)(a.queries + query_at))[v], for_query[v] = (floats){0};
        given[v] = ((const floats *)(g.outputs + place * a.size))[v];
    }
    for (int64_t i = 0; i < a.length; i++) {
        const int64_t at = key_rows[i] * a.key_stride + head * a.size;
        slopes[i] = 0;
        if (weights[i] == 0) continue;
        mean += weights[i] * (slopes[i] = dot(given, a.values + at, vectors));
        add_scaled((floats *)(g.values + at), weights[i], given, vectors);
    }
    for (int64_t i = 0; i < a.length; i++) {
        const int64_t at = key_rows[i] * a.key_stride + head * a.size;
        if (weights[i] == 0) continue;
        const float slope = a.scale * (slopes[i] = weights[i] * (slopes[i] - mean));
        add_scaled(for_query, slope, (const floats *)(a.keys + at), vectors);
        add_scaled((floats *)(g.keys + at), slope, query, vectors);
    }
    add_scaled((floats *)(g.queries + query_at), 1, for_query, vectors);
}

/* A few rows at a time, so that one head of their keys stays in the nearest cache. */
INLINE void attend_heads(ShortAttention a, Span heads, float *outputs, const Gradients *gradients, int vectors) {
    for (int64_t first = 0; first < a.rows; first += 16)
        for (int64_t head = heads.first; head < heads.end; head++)
            for (int64_t row = first; row < smaller(first + 16, a.rows); row++)
                if (gradients) differentiate_head(a, row, head, *gradients, vectors);
                else attend_head(a, row, head, outputs, vectors);
}
