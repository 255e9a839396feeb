/* A linear layer on a block of rows that stays in the cache. weights.py packs the layer. */

typedef struct {
    int64_t format, inputs, outputs, int32s;
    const int32_t *weights;
    const float *bias;
    /* Only in int8. `smoothing` has a factor for each input, and then an offset for each. */
    const float *scales, *smoothing;
    /* Inputs of 0 are stored as 128, and this is what takes that out of each output's sum. Where sums
     * are in 16 bits, it is [panels][runs][PANEL] pairs of them. */
    const int32_t *corrections;
} Linear;

typedef struct { float *data; int64_t stride; } Rows;
typedef struct { int64_t first, end; } Span;

/* A block's inputs in the layer's format. It has room for a whole last tile. */
typedef struct { int32_t *data; int64_t stride; float *scales; } Encoded;

#define FEATURE_COLUMNS 128

/* The extra 64 bytes keep the rows from falling into the same sets of the cache. */
INLINE int64_t encoded_stride(const Linear *layer) { return layer->int32s + 16; }

#ifdef ADDS_IN_16_BITS
/* Neither the 32 inputs nor the 32 weights of a sum in 16 bits have a norm above this. Rounding adds
 * at most 2.9 to each, so by Cauchy and Schwarz their product stays below 2^15. */
#define RUN_NORM 178

/* The largest of those norms. It pads `x` with zeros. */
INLINE float largest_run_norm(float *x, int64_t n) {
    for (int64_t i = n; i % (4 * RUN); i++) x[i] = 0;
    float top = 0;
    for (const floats *run = (const floats *)x; (const float *)run < x + n; run += 4 * RUN / LANES) {
        floats s = {0};
        UNROLLED for (int i = 0; i < 4 * RUN / LANES; i++) s += run[i] * run[i];
        const float low = s[0] + s[1] + s[4] + s[5], high = s[2] + s[3] + s[6] + s[7];
        top = low > top ? low : top, top = high > top ? high : top;
    }
    return sqrtf(top);
}
#endif

INLINE float quantize(float *x, const Linear *layer, uint8_t *out) {
    const int64_t n = layer->inputs;
    const float *factors = layer->smoothing, *offsets = factors + n;
    /* Without their signs, floats order as their bits do, and a NaN comes out on top. */
    int32_t top = (Bits){1e-12f}.bits;
#pragma omp simd reduction(max : top)
    for (int64_t i = 0; i < n; i++) {
        const int32_t size = (Bits){x[i] = x[i] * factors[i] + offsets[i]}.bits & INT32_MAX;
        top = size > top ? size : top;
    }
    float largest = (Bits){.bits = top}.value;
#ifdef ADDS_IN_16_BITS
    const float by_norm = largest_run_norm(x, n) * (127.0f / RUN_NORM);
    largest = by_norm > largest ? by_norm : largest;
#endif
    const float factor = 127 / largest;
    SIMD for (int64_t i = 0; i < n; i++) out[i] = (Bits){x[i] * factor + (12582912.0f + 128)}.bits;
    return largest / 127;
}

INLINE void to_bf16(const float *x, int64_t n, uint16_t *out) {
    SIMD for (int64_t i = 0; i < n; i++) {
        const uint32_t bits = (Bits){x[i]}.bits;
        out[i] = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
}

/* Pairs of a feature's number and its value, for those that are not 0. It returns their count. */
INLINE int64_t find_active(float *x, int64_t n, int32_t *out) {
    int64_t count = 0;
    for (int64_t i = n; i % 64; i++) x[i] = 0;
    for (int64_t first = 0; first < n; first += 64) {
        uint64_t bits = 0;
        UNROLLED for (int i = 0; i < 64; i += LANES) bits |= nonzero_bits(x + first + i) << i;
        for (; bits; bits &= bits - 1, count++) {
            out[2 * count] = first + __builtin_ctzll(bits);
            out[2 * count + 1] = (Bits){x[out[2 * count]]}.bits;
        }
    }
    return count;
}

/* It overwrites `x`, which must have room up to a multiple of 64. */
static void encode_row(const Linear *layer, float *x, Encoded out, int64_t row) {
    int32_t *data = out.data + row * out.stride;
    if (layer->format == BY_FEATURE) {
        out.scales[row] = find_active(x, layer->inputs, data);
        return;
    }
    memset(data + layer->int32s - 16, 0, 64);
    if (layer->format == INT8) out.scales[row] = quantize(x, layer, (uint8_t *)data);
    else if (layer->format == BF16) to_bf16(x, layer->inputs, (uint16_t *)data);
    else memcpy(data, x, 4 * layer->inputs);
}

/* Write the first `count` of `values`, or add them to what is there. */
INLINE void deliver(floats values, float *out, int64_t count, int adds) {
    if (count >= LANES) *(floats *)out = adds ? *(floats *)out + values : values;
    else for (int64_t i = 0; i < count; i++) out[i] = adds ? out[i] + values[i] : values[i];
}

INLINE void multiply_dense(int format, const Linear *given, Encoded in, int64_t rows, Span columns, Rows out, int adds) {
    const Linear layer = *given;
    const int64_t height = tile_rows(format), tiles = divide_up(rows, height);
    int32_t sums[AMX_ROWS * COLUMNS] __attribute__((aligned(64)));
    start_tiles(format);
    for (int64_t column = columns.first; column < columns.end; column += COLUMNS) {
        Tile tile = {in.data, layer.weights + column * layer.int32s, in.stride, layer.int32s};
        tile.ahead = (const char *)(tile.weights + COLUMNS * layer.int32s);
        tile.ahead_step = divide_up(4 * COLUMNS, tiles);
#ifdef ADDS_IN_16_BITS
        if (format == INT8) tile.first_sums = layer.corrections + column * layer.int32s / RUN;
#endif
        for (int64_t first = 0; first < rows; first += height) {
            multiply_tile(format, tile, sums);
            tile.rows += height * in.stride, tile.ahead += tile.ahead_step * layer.int32s;
            for (int64_t row = first; row < smaller(first + height, rows); row++)
                UNROLLED for (int64_t i = 0; i < COLUMNS; i += LANES) {
                    const int64_t at = column + i;
                    ints sum = *(ints *)(sums + (row - first) * COLUMNS + i);
                    floats value = (floats)sum;
                    if (format == INT8) {
#ifndef ADDS_IN_16_BITS
                        sum += *(const ints *)(layer.corrections + at);
#endif
                        value = __builtin_convertvector(sum, floats);
                        value *= *(const floats *)(layer.scales + at) * in.scales[row];
                    }
                    value += *(const floats *)(layer.bias + at);
                    deliver(value, out.data + row * out.stride + at, layer.outputs - at, adds);
                }
        }
    }
    end_tiles(format);
}

/* Only the weights of active features are read. They are [outputs / 64][inputs][32] int32s, and
 * int32 w has the outputs w and w + 32 in bf16. So the part that all the rows read stays in the cache. */
static void multiply_by_feature(const Linear *layer, Encoded in, int64_t rows, Span columns, Rows out, int adds) {
    const int64_t half = 32, panel = half * layer->inputs;
    for (int64_t column = columns.first; column < columns.end; column += 8 * LANES)
        for (int64_t row = 0; row < rows; row++) {
            const int32_t *weights = layer->weights + column / 2 * layer->inputs;
            const int32_t *active = in.data + row * in.stride, *end = active + 2 * (int64_t)in.scales[row];
            floats sums[8] = {0};
            for (; active < end; active += 2) {
                const int32_t *own = weights + active[0] * half;
                const float value = ((const float *)active)[1];
                /* The next columns will need the same features. */
                UNROLLED for (int i = 0; i < 4 * LANES; i += 16)
                    __builtin_prefetch(own + (LANES / 8 + i / half) * panel + i % half, 0, 2);
                UNROLLED for (int v = 0; v < 4; v++) {
                    const ints pairs = *(const ints *)(own + v * LANES / half * panel + v * LANES % half);
                    sums[v] += value * (floats)(pairs << 16);
                    sums[4 + v] += value * (floats)(pairs & -65536);
                }
            }
            UNROLLED for (int v = 0; v < 8; v++) {
                const int64_t place = v % 4 * LANES, at = column + place / half * 2 * half + place % half + v / 4 * half;
                const floats value = sums[v] + *(const floats *)(layer->bias + at);
                deliver(value, out.data + row * out.stride + at, layer->outputs - at, adds);
            }
        }
}

/* A last tile reads past the rows. What another layer left there could be slow denormals. */
static void clear_last_tile(const Linear *layer, Encoded in, int64_t rows) {
    memset(in.data + rows * in.stride, 0, 4 * in.stride * (round_up(rows, tile_rows(layer->format)) - rows));
}

/* The columns start at a multiple of FEATURE_COLUMNS. */
static void multiply(const Linear *layer, Encoded in, int64_t rows, Span columns, Rows out, int adds) {
    if (layer->format == BY_FEATURE) multiply_by_feature(layer, in, rows, columns, out, adds);
    else if (layer->format == INT8) multiply_dense(INT8, layer, in, rows, columns, out, adds);
    else if (layer->format == BF16) multiply_dense(BF16, layer, in, rows, columns, out, adds);
    else multiply_dense(FP32, layer, in, rows, columns, out, adds);
}
