/* Attention for LANES consecutive queries at a time, one in each lane. A softmax then needs no sum
 * across a vector, and a query's result does not depend on its neighbours. */

#define KEYS_AT_ONCE 8

typedef struct {
    const float *queries, *keys, *values;
    int64_t query_stride, key_stride, heads, size; /* The size is a multiple of 16. */
    float scale;
    /* For each token, if the queries are the keys' own tokens. See `Packing`. */
    const int64_t *parents, *last_descendants;
    /* Or else [queries][path_length], the keys that each query of a search sees. See `Paths`. */
    const int64_t *paths;
    int64_t path_length;
    const float *bias; /* If any: [heads][2 * reach + 1], by the key's position less the query's. */
    int64_t reach;
    const int64_t *query_positions, *key_positions;
} Attention;

/* Each query sees the stem, which is a run of keys. In a tree it also sees its ancestors and itself. */
typedef struct { int64_t first, count, stem_start, stem_length; } Queries;

/* Beams share most of their paths, so each key is listed once, with the queries that see it. */
static int64_t list_path_keys(const Attention *a, Queries q, ints tokens, int64_t *keys, ints *visible) {
    int64_t count = 0;
    for (int64_t depth = 0; depth < a->path_length; depth++) {
        ints nodes, is_listed = {0};
        for (int i = 0; i < LANES; i++) nodes[i] = a->paths[tokens[i] * a->path_length + depth];
        for (int i = 0; i < q.count; i++)
            if (!is_listed[i]) {
                is_listed |= visible[count] = nodes == nodes[i];
                keys[count++] = nodes[i];
            }
    }
    return count;
}

/* The keys that any of the queries sees, from the root down, and who sees each. It returns their count. */
static int64_t list_keys(const Attention *a, Queries q, ints tokens, int64_t *keys, ints *visible) {
    if (a->paths) return list_path_keys(a, q, tokens, keys, visible);
    int64_t count = 0;
    for (; count < q.stem_length; count++) keys[count] = q.stem_start + count, visible[count] = ~(ints){0};
    if (!a->parents) return count;
    for (int64_t node = a->parents[q.first]; node >= 0; node = a->parents[node]) count++;
    int64_t place = count;
    for (int64_t node = a->parents[q.first]; node >= 0; node = a->parents[node]) keys[--place] = node;
    for (int64_t node = q.first; node < q.first + q.count; node++)
        if (node >= q.stem_start + q.stem_length) keys[count++] = node;
    for (int64_t j = q.stem_length; j < count; j++)
        visible[j] = (tokens >= (int32_t)keys[j]) & (tokens <= (int32_t)a->last_descendants[keys[j]]);
    return count;
}

INLINE void find_logits(const Attention *a, ints tokens, int64_t column, const int64_t *keys, int64_t count,
                        floats *logits) {
    floats queries[a->size];
    for (int64_t d = 0; d < a->size; d += LANES) {
        floats square[LANES];
        UNROLLED for (int i = 0; i < LANES; i++)
            square[i] = *(const floats *)(a->queries + tokens[i] * a->query_stride + column + d) * a->scale;
        transpose(square);
        UNROLLED for (int i = 0; i < LANES; i++) queries[d + i] = square[i];
    }
    for (int64_t j = 0; j < count; j += KEYS_AT_ONCE) {
        const float *rows[KEYS_AT_ONCE];
        floats dots[KEYS_AT_ONCE] = {0};
        UNROLLED for (int k = 0; k < KEYS_AT_ONCE; k++)
            rows[k] = a->keys + keys[smaller(j + k, count - 1)] * a->key_stride + column;
        for (int64_t line = 0; line < a->size; line += 16) {
            /* A search's keys and values come from memory, so the next head's are fetched meanwhile. */
            UNROLLED for (int k = 0; k < KEYS_AT_ONCE; k++) {
                __builtin_prefetch(rows[k] + a->size + line, 0, 2);
                __builtin_prefetch(rows[k] + a->size + line + (a->values - a->keys), 0, 2);
            }
            for (int64_t d = line; d < line + 16; d++)
                UNROLLED for (int k = 0; k < KEYS_AT_ONCE; k++) dots[k] += queries[d] * rows[k][d];
        }
        UNROLLED for (int k = 0; k < KEYS_AT_ONCE; k++) logits[j + k] = dots[k];
    }
}

/* The logits become weights that are not yet divided by their sum, which is returned. */
INLINE floats exponentiate(floats *logits, const ints *visible, int64_t count) {
    floats top = (floats){0} - INFINITY, total = {0};
    for (int64_t j = 0; j < count; j++) {
        const ints is_higher = (logits[j] > top) & visible[j];
        top = (floats)((is_higher & (ints)logits[j]) | (~is_higher & (ints)top));
    }
    for (int64_t j = 0; j < count; j++) logits[j] = (logits[j] - top) * LOG2_E;
    float *all = (float *)logits;
    SIMD for (int64_t i = 0; i < count * LANES; i++) all[i] = power_of_two(all[i]);
    for (int64_t j = 0; j < count; j++) total += logits[j] = (floats)((ints)logits[j] & visible[j]);
    return total;
}

/* `scratch` has room for four vectors and a head's values for each of `most_keys`, a multiple of KEYS_AT_ONCE. */
static void attend_queries(const Attention *given, Queries q, Span heads, float *out, int64_t most_keys,
                           floats *scratch) {
    const Attention own = *given, *a = &own;
    floats *logits = scratch;
    ints *visible = (ints *)(logits + most_keys), *distances = visible + most_keys, tokens, positions = {0};
    int64_t *keys = (int64_t *)(distances + most_keys);
    float *values = (float *)(scratch + 4 * most_keys);
    for (int i = 0; i < LANES; i++) {
        tokens[i] = q.first + smaller(i, q.count - 1);
        if (a->bias) positions[i] = a->query_positions[tokens[i]];
    }
    const int64_t count = list_keys(a, q, tokens, keys, visible), width = a->heads * a->size;
    if (a->bias) {
        for (int64_t j = 0; j < count; j++) distances[j] = (int32_t)(a->key_positions[keys[j]] + a->reach) - positions;
        int32_t *all = (int32_t *)distances;
        const int32_t last = 2 * a->reach;
        SIMD for (int64_t i = 0; i < count * LANES; i++) all[i] = all[i] < 0 ? 0 : all[i] > last ? last : all[i];
    }

    for (int64_t head = heads.first; head < heads.end; head++) {
        find_logits(a, tokens, head * a->size, keys, count, logits);
        if (a->bias) {
            const float *bias = a->bias + head * (2 * a->reach + 1);
            SIMD for (int64_t i = 0; i < count * LANES; i++) ((float *)logits)[i] += bias[((int32_t *)distances)[i]];
        }
        const floats share = 1 / exponentiate(logits, visible, count);
        /* Where they lie, all the keys' values may fall into the same few sets of the cache. */
        const float *of_head = a->values + head * a->size;
        for (int64_t j = 0; j < count; j++)
            for (int64_t d = 0; d < a->size; d += LANES)
                *(floats *)(values + j * a->size + d) = *(const floats *)(of_head + keys[j] * a->key_stride + d);
        for (int64_t d = 0; d < a->size; d += LANES) {
            floats square[LANES] = {0};
            for (int64_t j = 0; j < count; j++)
                UNROLLED for (int i = 0; i < LANES; i++) square[i] += logits[j] * values[j * a->size + d + i];
            UNROLLED for (int i = 0; i < LANES; i++) square[i] *= share;
            transpose(square);
            UNROLLED for (int i = 0; i < LANES; i++) *(floats *)(out + tokens[i] * width + head * a->size + d) = square[i];
        }
    }
}
