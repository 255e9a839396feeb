/* The functions that Python calls. setup.py builds this file once for each instruction set.
 *
 * Each thread takes a block of rows through all the work of a step, in memory of its own, so what
 * lies between two products never leaves its cache. The functions return 0 if memory ran out.
 */

#include <omp.h>

#include "vectors.h"
#include "tiles.h"
#include "linear.h"
#include "rows.h"
#include "attention.h"

#ifdef WITH_AMX
#include <sys/syscall.h>
#include <unistd.h>
#define BLOCK_ROWS 128
#else
#define BLOCK_ROWS 96
#endif

/* A norm, one or two linear layers, and a norm. Each part but the first layer may be absent. */
typedef struct {
    Norm before;
    Linear first;
    int64_t activation;
    Linear second; /* If it has half as many inputs as the first has outputs, the rest is a gate. */
    int64_t adds;  /* Whether the result is added to the outputs, before the last norm. */
    Norm after;
} Step;

typedef struct { Encoded encoded; Rows between; float *row; } Room;

const char *source_hash(void) { return SOURCE_HASH; }
int64_t lanes(void) { return LANES; }

int64_t start(void) {
#if defined(WITH_AMX) && defined(__AMX_TILE__)
    /* Linux lets a process use AMX only after ARCH_REQ_XCOMP_PERM for XFEATURE_XTILEDATA. */
    return syscall(SYS_arch_prctl, 0x1023, 18) == 0;
#endif
    return 1;
}

static void *allocate(int64_t words) { return aligned_alloc(64, round_up(4 * words, 64)); }

/* As few blocks as the cache allows, and the same number for each thread. */
static int64_t block_rows(int64_t rows, int64_t most, int64_t format, int64_t threads) {
    return round_up(divide_up(rows, round_up(divide_up(rows, most), threads)), tile_rows(format));
}

/* It is one allocation, which starts at `row`. */
static Room make_room(const Step *step, int64_t rows, int keeps_outputs) {
    const Linear *first = &step->first, *widest = first->words > step->second.words ? first : &step->second;
    const int64_t inputs = round_up(first->inputs, 64), stride = keeps_outputs ? round_up(first->outputs, 64) + 16 : 0;
    const int64_t words = (rows + AMX_ROWS) * encoded_stride(widest);
    float *row = allocate(inputs + rows * stride + words + rows);
    if (!row) return (Room){0};
    float *between = row + inputs, *encoded = between + rows * stride;
    return (Room){{(int32_t *)encoded, encoded_stride(first), encoded + words}, {between, stride}, row};
}

static void encode_inputs(const Step *step, const float *inputs, int64_t rows, Room room) {
    for (int64_t row = 0; row < rows; row++) {
        normalize(&step->before, inputs + row * step->first.inputs, step->first.inputs, room.row);
        encode_row(&step->first, room.row, room.encoded, row);
    }
}

static void run_block(const Step *step, const float *inputs, int64_t rows, Rows out, Room room) {
    const Linear *last = &step->first;
    encode_inputs(step, inputs, rows, room);
    if (step->second.weights) {
        multiply(last, room.encoded, rows, room.between, 0);
        last = &step->second;
        room.encoded.stride = encoded_stride(last);
        for (int64_t row = 0; row < rows; row++) {
            float *x = room.between.data + row * room.between.stride;
            activate(step->activation, x, last->inputs);
            if (step->first.outputs > last->inputs)
                SIMD for (int64_t i = 0; i < last->inputs; i++) x[i] *= x[last->inputs + i];
            encode_row(last, x, room.encoded, row);
        }
    }
    multiply(last, room.encoded, rows, out, step->adds);
    for (float *x = out.data; x < out.data + rows * out.stride; x += out.stride)
        normalize(&step->after, x, last->outputs, x);
}

/* `outputs` may be `inputs`. */
int64_t run_step(const Step *step, const float *inputs, int64_t rows, float *outputs, int64_t threads) {
    const int has_two = step->second.weights != NULL;
    const int64_t width = has_two ? step->second.outputs : step->first.outputs;
    const int64_t block = block_rows(rows, BLOCK_ROWS, step->first.format, threads);
    int succeeded = 1;
#pragma omp parallel num_threads(threads) reduction(& : succeeded)
    {
        const Room room = make_room(step, block, has_two);
        succeeded = room.row != NULL;
#pragma omp for schedule(dynamic) nowait
        for (int64_t first = 0; first < rows; first += block) {
            const Rows out = {outputs + first * width, width};
            if (succeeded) run_block(step, inputs + first * step->first.inputs, smaller(block, rows - first), out, room);
        }
        free(room.row);
    }
    return succeeded;
}

/* The step's layer is a part of the vocabulary, from `first_word` on. Each row gets the logsumexp
 * of its logits. Row r has the `targets` from `starts[r]` on, and those in this part are `picked`. */
int64_t predict(const Step *step, const float *inputs, int64_t rows, int64_t first_word, const int64_t *starts,
                const int64_t *targets, float *picked, float *normalizers, int64_t threads) {
    const int64_t words = step->first.outputs, block = block_rows(rows, BLOCK_ROWS, step->first.format, threads);
    int succeeded = 1;
#pragma omp parallel num_threads(threads) reduction(& : succeeded)
    {
        const Room room = make_room(step, block, 1);
        succeeded = room.row != NULL;
#pragma omp for schedule(dynamic) nowait
        for (int64_t first = 0; first < rows; first += block) {
            if (!succeeded) continue;
            const int64_t count = smaller(block, rows - first);
            encode_inputs(step, inputs + first * step->first.inputs, count, room);
            multiply(&step->first, room.encoded, count, room.between, 0);
            for (int64_t row = first; row < first + count; row++) {
                const float *logits = room.between.data + (row - first) * room.between.stride;
                normalizers[row] = log_sum_exp(logits, words);
                for (int64_t i = starts[row]; i < starts[row + 1]; i++)
                    if (targets[i] >= first_word && targets[i] < first_word + words)
                        picked[i] = logits[targets[i] - first_word];
            }
        }
        free(room.row);
    }
    return succeeded;
}

/* No group of queries sees more than `most_keys`. */
int64_t attend(const Attention *attention, const Queries *groups, int64_t count, int64_t most_keys,
               float *outputs, int64_t threads) {
    most_keys = round_up(most_keys, KEYS_AT_ONCE);
    int succeeded = 1;
#pragma omp parallel num_threads(threads) reduction(& : succeeded)
    {
        floats *scratch = allocate(4 * LANES * most_keys);
        succeeded = scratch != NULL;
#pragma omp for schedule(guided) nowait
        for (int64_t group = 0; group < count; group++)
            if (succeeded) attend_queries(attention, groups[group], outputs, most_keys, scratch);
        free(scratch);
    }
    return succeeded;
}
