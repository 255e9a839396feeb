/* The functions that Python calls. setup.py builds this file once for each instruction set.
 *
 * structures.py declares their structures, and library.py checks their arguments. They return 0 if
 * memory ran out.
 */

#include <omp.h>

#include "vectors.h"
#include "tiles.h"
#include "linear.h"
#include "rows.h"
#include "fused.h"
#include "softmax.h"
#include "attention.h"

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
