/* The functions that Python calls. setup.py builds this file once for each instruction set.
 *
 * structures.py declares their structures, and library.py checks their arguments. They return 0 if
 * memory ran out.
 */

#include <float.h>
#include <omp.h>

#include "vectors.h"
#include "tiles.h"
#include "linear.h"
#include "rows.h"
#include "fused.h"
#include "softmax.h"
#include "attention.h"
#include "matrices.h"
#include "short_attention.h"

#ifdef WITH_AMX
#include <sys/syscall.h>
#include <unistd.h>
#define BLOCK_ROWS 128
#else
#define BLOCK_ROWS 96
#endif
/* A thread with fewer rows than this would wait for the weights, so then threads share the rows. */
#define FEWEST_OWN_ROWS 48

const char *source_hash(void) { return SOURCE_HASH; }
int64_t lanes(void) { return LANES; }

int64_t start(void) {
#if defined(WITH_AMX) && defined(__AMX_TILE__)
    /* Linux lets a process use AMX only after ARCH_REQ_XCOMP_PERM for XFEATURE_XTILEDATA. */
    return syscall(SYS_arch_prctl, 0x1023, 18) == 0;
#endif
    return 1;
}

/* As few blocks as the cache allows, and the same number for each thread. */
static int64_t block_rows(int64_t rows, int64_t format, int64_t threads) {
    return round_up(divide_up(rows, round_up(divide_up(rows, BLOCK_ROWS), threads)), tile_rows(format));
}

/* With `adds`, the result is added to `outputs`, which may be `inputs`. */
int64_t run_linear(const FusedLinear *fused, const float *inputs, int64_t rows, float *outputs, int64_t adds,
                   int64_t threads) {
    const int has_two = fused->second.weights != NULL, is_shared = rows < FEWEST_OWN_ROWS * threads;
    const int64_t width = has_two ? fused->second.outputs : fused->first.outputs, inner = fused->first.inputs;
    const int64_t block = block_rows(rows, fused->first.format, is_shared ? 1 : threads);
    if (is_shared) {
        const Scratch scratch = make_scratch(fused, block, has_two);
        if (!scratch.between.data) return 0;
#pragma omp parallel num_threads(threads)
        for (int64_t first = 0; first < rows; first += block) {
            const Team team = {omp_get_thread_num(), omp_get_num_threads()};
            const Rows out = {outputs + first * width, width};
            run_block(fused, inputs + first * inner, smaller(block, rows - first), out, adds, scratch, team);
        }
        free(scratch.between.data);
        return 1;
    }
    int succeeded = 1;
#pragma omp parallel num_threads(threads) reduction(& : succeeded)
    {
        const Scratch scratch = make_scratch(fused, block, has_two);
        succeeded = scratch.between.data != NULL;
#pragma omp for schedule(dynamic) nowait
        for (int64_t first = 0; first < rows; first += block) {
            const Rows out = {outputs + first * width, width};
            if (succeeded) run_block(fused, inputs + first * inner, smaller(block, rows - first), out, adds, scratch, ALONE);
        }
        free(scratch.between.data);
    }
    return succeeded;
}

/* Each tile is one layer for the next part of the vocabulary. All but the last have the first's size. */
int64_t predict(const FusedLinear *const *tiles, int64_t tile_count, const float *inputs, int64_t rows,
                const Wanted *wanted, int64_t threads) {
    const int64_t tile_words = tiles[0]->first.outputs, inner = tiles[0]->first.inputs, count = wanted->best_count;
    const int64_t words = (tile_count - 1) * tile_words + tiles[tile_count - 1]->first.outputs;
    const int64_t block = block_rows(rows, tiles[0]->first.format, 1), blocks = divide_up(rows, block);
    /* [rows][tiles] of logsumexps, and [threads][rows][count] of the best words that each thread has seen. */
    float *sums = allocate(rows * tile_count + 2 * threads * rows * count);
    if (!sums) return 0;
    Candidate *best = (Candidate *)(sums + rows * tile_count);
    for (int64_t i = 0; i < threads * rows * count; i++) best[i] = (Candidate){-INFINITY, words - 1};
    int succeeded = 1;
#pragma omp parallel num_threads(threads) reduction(& : succeeded)
    {
        Candidate *own_best = best + omp_get_thread_num() * rows * count;
#pragma omp for schedule(dynamic)
        for (int64_t item = 0; item < tile_count * blocks; item++) {
            const int64_t tile = item / blocks, first = item % blocks * block, height = smaller(block, rows - first);
            const Span span = {tile * tile_words, smaller((tile + 1) * tile_words, words)};
            const Scratch scratch = make_scratch(tiles[tile], height, 1);
            const Rows logits = scratch.between;
            succeeded &= logits.data != NULL;
            if (!logits.data) continue;
            run_block(tiles[tile], inputs + first * inner, height, logits, 0, scratch, ALONE);
            for (int64_t row = first; row < first + height; row++)
                sums[row * tile_count + tile] =
                    read_tile(logits.data + (row - first) * logits.stride, span, words, wanted, row, own_best + row * count);
            free(logits.data);
        }
#pragma omp for nowait
        for (int64_t row = 0; row < rows; row++) {
            for (int64_t thread = 1; thread < threads; thread++)
                for (int64_t i = 0; i < count; i++) insert(best[(thread * rows + row) * count + i], best + row * count, count);
            normalize_row(sums + row * tile_count, tile_count, words, wanted, row, best + row * count);
        }
    }
    free(sums);
    return succeeded;
}

/* No group of queries sees more than `most_keys`. Where groups are few, threads share their heads. */
int64_t attend(const Attention *attention, const Queries *groups, int64_t count, int64_t most_keys,
               float *outputs, int64_t threads) {
    most_keys = round_up(most_keys, KEYS_AT_ONCE);
    const int64_t parts = count < 4 * threads ? smaller(threads, attention->heads) : 1;
    int succeeded = 1;
#pragma omp parallel num_threads(threads) reduction(& : succeeded)
    {
        floats *scratch = allocate((4 * LANES + attention->size) * most_keys);
        succeeded = scratch != NULL;
#pragma omp for schedule(guided) nowait
        for (int64_t item = 0; item < count * parts; item++) {
            const Span heads = share_of(attention->heads, 1, (Team){item % parts, parts});
            if (succeeded) attend_queries(attention, groups[item / parts], heads, outputs, most_keys, scratch);
        }
        free(scratch);
    }
    return succeeded;
}

/* `left` times the transpose of `right`, with a scale for each row of either. Not where sums are in 16 bits.
 *
 * A column that stands out in one would leave the others few levels. So gains even each column out
 * between the two, and cancel in the product (SmoothQuant; Xiao et al., ICML 2023). */
int64_t multiply_in_int8(const Matrix *left, const Matrix *right, float *outputs, int64_t threads) {
    const int64_t inner = round_up(left->columns, 64), width = round_up(right->rows, FEATURE_COLUMNS);
    const int64_t block = 96 /* Whole tiles and squares. */, height = round_up(left->rows, block);
    const int64_t stride = inner / 4 + 16, longest = height > width ? height : width;
    float *const gains = allocate(2 * inner + longest + 3 * width + height + width * inner / 4 + (height + AMX_ROWS) * stride);
    if (!gains) return 0;
    float *inverses = gains + inner, *ones = inverses + inner, *bias = ones + longest, *scales = bias + width;
    int32_t *corrections = (int32_t *)(scales + width), *panels = corrections + width;
    const Encoded inputs = {panels + width * inner / 4 + height, stride, (float *)(panels + width * inner / 4)};
    const Linear layer = {INT8, left->columns, right->rows, inner / 4, panels, bias, scales, NULL, corrections};
    memset(gains, 0, 4 * (2 * inner + longest + 3 * width));
    for (int64_t i = 0; i < longest; i++) ones[i] = 1;
#pragma omp parallel num_threads(threads)
    {
        const Team team = {omp_get_thread_num(), omp_get_num_threads()};
        const Span own = share_of(left->columns, 64, team);
        find_peaks(transposed(part_of(*left, 0, left->rows, own.first, own.end - own.first)), ones, inverses + own.first);
        /* Any gains are right, so a few rows of the weights will do. */
        find_peaks(transposed(part_of(*right, 0, FEATURE_COLUMNS, own.first, own.end - own.first)), ones, gains + own.first);
        for (int64_t i = own.first; i < own.end; i++) inverses[i] = 1 / (gains[i] = sqrtf(gains[i] / inverses[i]));
        wait_for(team);
#pragma omp for
        for (int64_t first = 0; first < right->rows; first += FEATURE_COLUMNS)
            quantize_matrix(part_of(*right, first, FEATURE_COLUMNS, 0, inner), inverses, panels + first * layer.int32s,
                            layer.int32s, scales + first, corrections + first);
#pragma omp for schedule(dynamic) nowait
        for (int64_t first = 0; first < left->rows; first += block) {
            const Matrix rows = part_of(*left, first, block, 0, inner);
            const Encoded encoded = {inputs.data + first * stride, stride, inputs.scales + first};
            quantize_matrix(rows, gains, encoded.data, stride, encoded.scales, NULL);
            multiply(&layer, encoded, rows.rows, (Span){0, right->rows}, (Rows){outputs + first * right->rows, right->rows}, 0);
        }
    }
    free(gains);
    return 1;
}

/* A `SparseProduct`, whose dense matrices have a multiple of 64 columns. It writes `by_row`, writes
 * `by_column`, or adds to the values. Threads share the strips, or else the rows, whose sums span strips. */
int64_t multiply_sparse(int64_t kind, const Sparse *sparse, const Matrix *by_row, const Matrix *by_column, int64_t threads) {
    int succeeded = 1;
#pragma omp parallel num_threads(threads) reduction(& : succeeded)
    {
        const Team team = {omp_get_thread_num(), omp_get_num_threads()};
        const Span rows = share_of(sparse->rows, 1, kind == SAMPLE ? team : ALONE);
        const Span columns = share_of(by_row->columns, STRIP, kind == SAMPLE ? ALONE : team);
        const Sparse own = {rows.end - rows.first, sparse->starts + rows.first, sparse->columns, sparse->values};
        float *panel = allocate(STRIP * by_column->rows);
        succeeded = panel != NULL;
        for (int64_t first = columns.first; succeeded && first < columns.end; first += STRIP) {
            const Matrix near = part_of(*by_row, rows.first, own.rows, first, STRIP);
            const Matrix far = part_of(*by_column, 0, by_column->rows, first, STRIP);
            if (kind == TIMES) multiply_strip(TIMES, own, near, far, panel);
            else if (kind == TRANSPOSED_TIMES) multiply_strip(TRANSPOSED_TIMES, own, near, far, panel);
            else multiply_strip(SAMPLE, own, near, far, panel);
        }
        free(panel);
    }
    return succeeded;
}

/* The entries above 0 of [rows][width], as a `Sparse`. `entries` has room for `room` of them and one more
 * row. It ends early once they are more than `room`, and leaves their count in the last of the `starts`. */
int64_t find_positive(const float *x, int64_t width, int64_t room, const Sparse *entries, int64_t threads) {
    int64_t count = 0;
    for (int64_t row = 0; row < entries->rows && count <= room; row++, x += width) {
        entries->starts[row] = count;
        for (int64_t first = 0; first < width; first += 64) {
            uint64_t bits = 0;
            UNROLLED for (int i = 0; i < 64; i += LANES) bits |= bits_from(x + first + i, FLT_MIN) << i;
            for (; bits; bits &= bits - 1, count++)
                entries->values[count] = x[entries->columns[count] = first + __builtin_ctzll(bits)];
        }
    }
    entries->starts[entries->rows] = count;
    return 1;
}

/* It writes the `outputs`, or else adds to the `gradients`. Threads share the heads, and so no key. */
int64_t attend_short(const ShortAttention *attention, float *outputs, const Gradients *gradients, int64_t threads) {
#pragma omp parallel num_threads(threads)
    {
        const Span heads = share_of(attention->heads, 1, (Team){omp_get_thread_num(), omp_get_num_threads()});
        /* With a constant size, a head stays in registers. */
        if (attention->size == 64) attend_heads(*attention, heads, outputs, gradients, 64 / LANES);
        else attend_heads(*attention, heads, outputs, gradients, attention->size / LANES);
    }
    return 1;
}
