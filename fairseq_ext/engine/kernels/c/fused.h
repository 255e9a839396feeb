/* A norm, one or two linear layers, and a norm, on a block of rows. What lies between two products
 * never leaves the cache. */

/* Each part but the first layer may be absent. */
typedef struct {
    Norm before;
    Linear first;
    int64_t activation;
    Linear second; /* If it has half as many inputs as the first has outputs, the rest is a gate. */
    Norm after;
} FusedLinear;

/* A block's inputs in a layer's format, and the first layer's outputs. One allocation starts at `between`. */
typedef struct { Rows between; Encoded encoded; } Scratch;

/* The threads that share a block. They split each product by its columns and all else by rows, so
 * a result does not depend on their number. */
typedef struct { int64_t rank, size; } Team;

static const Team ALONE = {0, 1};

static void *allocate(int64_t int32s) { return aligned_alloc(64, round_up(4 * int32s, 64)); }

static Span share_of(int64_t count, int64_t multiple, Team team) {
    const int64_t size = round_up(divide_up(count, team.size), multiple);
    return (Span){smaller(team.rank * size, count), smaller((team.rank + 1) * size, count)};
}

static void wait_for(Team team) {
    if (team.size > 1) {
#pragma omp barrier
    }
}

static Scratch make_scratch(const FusedLinear *fused, int64_t rows, int keeps_outputs) {
    const Linear *first = &fused->first, *widest = first->int32s > fused->second.int32s ? first : &fused->second;
    const int64_t stride = keeps_outputs ? round_up(first->outputs, 64) + 16 : 0;
    const int64_t encoded_size = (rows + AMX_ROWS) * encoded_stride(widest);
    float *between = allocate(rows * stride + encoded_size + rows);
    if (!between) return (Scratch){0};
    float *encoded = between + rows * stride;
    return (Scratch){{between, stride}, {(int32_t *)encoded, encoded_stride(first), encoded + encoded_size}};
}

static void multiply_together(const Linear *layer, Encoded in, int64_t rows, Rows out, int adds, Team team) {
    if (team.rank == 0) clear_last_tile(layer, in, rows);
    wait_for(team);
    multiply(layer, in, rows, share_of(layer->outputs, FEATURE_COLUMNS, team), out, adds);
    wait_for(team);
}

/* With `adds`, the result is added to `out` before the last norm. */
static void run_block(const FusedLinear *fused, const float *inputs, int64_t rows, Rows out, int adds,
                      Scratch scratch, Team team) {
    const Linear *last = &fused->first;
    const Span own = share_of(rows, 1, team);
    float normalized[round_up(last->inputs, 64)];
    for (int64_t row = own.first; row < own.end; row++) {
        normalize(&fused->before, inputs + row * last->inputs, last->inputs, normalized);
        encode_row(last, normalized, scratch.encoded, row);
    }
    if (fused->second.weights) {
        multiply_together(last, scratch.encoded, rows, scratch.between, 0, team);
        last = &fused->second;
        scratch.encoded.stride = encoded_stride(last);
        for (int64_t row = own.first; row < own.end; row++) {
            float *x = scratch.between.data + row * scratch.between.stride;
            activate(fused->activation, x, last->inputs);
            if (fused->first.outputs > last->inputs)
                SIMD for (int64_t i = 0; i < last->inputs; i++) x[i] *= x[last->inputs + i];
            encode_row(last, x, scratch.encoded, row);
        }
    }
    multiply_together(last, scratch.encoded, rows, out, adds, team);
    for (int64_t row = own.first; row < own.end; row++)
        normalize(&fused->after, out.data + row * out.stride, last->outputs, out.data + row * out.stride);
}
