/* Products for training, where both matrices change from call to call and either may be transposed. */

/* One of its steps is 1. */
typedef struct { float *data; int64_t rows, columns, row_step, column_step; } Matrix;

INLINE Matrix transposed(Matrix m) { return (Matrix){m.data, m.columns, m.rows, m.column_step, m.row_step}; }

INLINE Matrix part_of(Matrix m, int64_t row, int64_t rows, int64_t column, int64_t columns) {
    m.data += row * m.row_step + column * m.column_step;
    m.rows = smaller(rows, m.rows - row), m.columns = smaller(columns, m.columns - column);
    return m;
}

/* Copy all of `from` into the corner of `to`. Where they lie differently, squares are transposed. */
static void copy_matrix(Matrix from, Matrix to) {
    if (to.column_step != 1) from = transposed(from), to = transposed(to);
    if (from.column_step == 1) {
        for (int64_t r = 0; r < from.rows; r++)
            SIMD for (int64_t c = 0; c < from.columns; c++) to.data[r * to.row_step + c] = from.data[r * from.row_step + c];
        return;
    }
    for (int64_t column = 0; column < from.columns; column += LANES)
        for (int64_t row = 0; row < from.rows; row += LANES) {
            const Matrix part = part_of(from, row, LANES, column, LANES);
            float *out = to.data + row * to.row_step + column;
            if (part.rows == LANES && part.columns == LANES) {
                floats square[LANES];
                UNROLLED for (int i = 0; i < LANES; i++) square[i] = *(floats *)(part.data + i * part.column_step);
                transpose(square);
                UNROLLED for (int i = 0; i < LANES; i++) *(floats *)(out + i * to.row_step) = square[i];
            } else
                for (int64_t r = 0; r < part.rows; r++)
                    for (int64_t c = 0; c < part.columns; c++) out[r * to.row_step + c] = part.data[r + c * part.column_step];
        }
}

/* Without their signs, floats order as their bits do, and a NaN comes out on top. */
INLINE int32_t size_bits(float x) { return (Bits){x}.bits & INT32_MAX; }

/* The largest size in each row, with each column multiplied by its gain. */
static void find_peaks(Matrix m, const float *gains, float *peaks) {
    int32_t *tops = (int32_t *)peaks;
    for (int64_t r = 0; r < m.rows; r++) peaks[r] = 1e-18f;
    if (m.column_step == 1)
        for (int64_t r = 0; r < m.rows; r++) {
            const float *x = m.data + r * m.row_step;
            int32_t top = tops[r];
#pragma omp simd reduction(max : top)
            for (int64_t c = 0; c < m.columns; c++) top = size_bits(x[c] * gains[c]) > top ? size_bits(x[c] * gains[c]) : top;
            tops[r] = top;
        }
    else
        for (int64_t c = 0; c < m.columns; c++) {
            const float *x = m.data + c * m.column_step, gain = gains[c];
            SIMD for (int64_t r = 0; r < m.rows; r++) tops[r] = size_bits(x[r] * gain) > tops[r] ? size_bits(x[r] * gain) : tops[r];
        }
}

/* The nearest integers, each in the lowest byte of its lane. */
INLINE ints rounded(floats x) { return (ints)(x + 12582912.0f) & 255; }

/* LANES rows by 4 * LANES columns in int8. Its vectors run the way that the matrix lies in memory. */
INLINE void quantize_square(Matrix m, const float *gains, const float *factors, ints *square) {
    typedef int8_t bytes __attribute__((vector_size(LANES)));
    UNROLLED for (int i = 0; i < LANES; i++) {
        square[i] = (ints){0};
        UNROLLED for (int j = 0; j < 4; j++)
            if (m.column_step == 1) {
                const floats x = ((floats *)(m.data + i * m.row_step))[j] * ((floats *)gains)[j];
                ((bytes *)&square[i])[j] = __builtin_convertvector(rounded(x * factors[i]), bytes);
            } else {
                const floats x = *(floats *)(m.data + (4 * i + j) * m.column_step) * gains[4 * i + j];
                square[i] |= rounded(x * *(floats *)factors) << 8 * j;
            }
    }
}

/* Write a matrix in int8, as a layer's panels or else as its inputs, and the scale of each row.
 * `gains` and `scales` must have room up to a multiple of 64. Only panels have `corrections`. */
static void quantize_matrix(Matrix m, const float *gains, int32_t *out, int64_t stride, float *scales, int32_t *corrections) {
    float factors[round_up(m.rows, LANES)], edge[4 * LANES * LANES];
    find_peaks(m, gains, scales);
    for (int64_t r = 0; r < round_up(m.rows, LANES); r++) factors[r] = r < m.rows ? 1 / (scales[r] /= 127) : 0;
    for (int64_t row = 0; row < m.rows; row += LANES) {
        ints sums = {0};
        for (int64_t column = 0; column < round_up(m.columns, 64); column += 4 * LANES) {
            Matrix part = part_of(m, row, LANES, column, 4 * LANES);
            if (part.rows < LANES || part.columns < 4 * LANES) {
                const Matrix whole = {edge, LANES, 4 * LANES, 4 * LANES, 1};
                memset(edge, 0, sizeof edge);
                copy_matrix(part, whole);
                part = whole;
            }
            ints square[LANES];
            quantize_square(part, gains + column, factors + row, square);
            if ((part.column_step == 1) == (corrections != NULL)) transpose((floats *)square);
            UNROLLED for (int i = 0; i < LANES; i++)
                if (corrections) {
                    *(ints *)(out + row / PANEL * PANEL * stride + (column / 4 + i) * PANEL + row % PANEL) = square[i];
                    sums = multiply_add(INT8, sums, (ints){0} + 0x01010101, square[i]);
                } else *(ints *)(out + (row + i) * stride + column / 4) = square[i] ^ (int32_t)0x80808080;
        }
        if (corrections) *(ints *)(corrections + row) = -128 * sums;
    }
}

/* A matrix that is mostly 0. Row r has the entries from `starts[r]` to `starts[r + 1]`. */
typedef struct { int64_t rows, *starts, *columns; float *values; } Sparse;

enum SparseProduct { TIMES, TRANSPOSED_TIMES, SAMPLE };

#define STRIP (4 * LANES)

/* One strip of columns. `by_row` has a row for each row of `sparse`, and `by_column` one for each of
 * its columns. The latter is read at random, so it is copied to a `panel` that stays in the cache. */
INLINE void multiply_strip(int kind, Sparse sparse, Matrix by_row, Matrix by_column, float *panel) {
    const Matrix packed = {panel, by_column.rows, by_column.columns, STRIP, 1};
    if (kind == TRANSPOSED_TIMES) memset(panel, 0, 4 * STRIP * packed.rows);
    else copy_matrix(by_column, packed);
    for (int64_t row = 0; row < sparse.rows; row++) {
        floats *const place = (floats *)(by_row.data + row * by_row.row_step), own[4];
        UNROLLED for (int v = 0; v < 4; v++) {
            own[v] = kind == TIMES ? (floats){0} : place[v];
            __builtin_prefetch((float *)(place + v) + 2 * by_row.row_step);
        }
        for (int64_t i = sparse.starts[row], end = sparse.starts[row + 1]; i < end; i++) {
            floats *other = (floats *)(panel + sparse.columns[i] * STRIP), dots = {0};
            const float value = sparse.values[i];
            UNROLLED for (int v = 0; v < 4; v++)
                if (kind == TIMES) own[v] += value * other[v];
                else if (kind == TRANSPOSED_TIMES) other[v] += value * own[v];
                else dots += own[v] * other[v];
            if (kind == SAMPLE) sparse.values[i] = value + sum_of_lanes(dots);
        }
        if (kind == TIMES) UNROLLED for (int v = 0; v < 4; v++) place[v] = own[v];
    }
    if (kind == TRANSPOSED_TIMES) copy_matrix(packed, by_column);
}
