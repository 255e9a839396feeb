/* The output layer's softmax, a tile of the vocabulary at a time, so that its logits stay in the cache. */

/* The log-probabilities that are wanted. Each of the three kinds may be absent. */
typedef struct {
    /* Of given words. Row r has the `targets` from `starts[r]` to `starts[r + 1]`. */
    const int64_t *starts, *targets;
    float *of_targets;
    /* Of each row's likeliest words, in their order: [rows][best_count] */
    int64_t best_count, *best_words;
    float *of_best;
    float *of_all; /* [rows][words] */
} Wanted;

typedef struct { float logit; int32_t word; } Candidate;

/* Of equal logits the first word wins, whichever thread found it. */
INLINE int is_better(Candidate a, Candidate b) { return a.logit > b.logit || (a.logit == b.logit && a.word < b.word); }

INLINE void insert(Candidate candidate, Candidate *best, int64_t count) {
    if (!is_better(candidate, best[count - 1])) return;
    int64_t place = count - 1;
    for (; place && is_better(candidate, best[place - 1]); place--) best[place] = best[place - 1];
    best[place] = candidate;
}

/* It takes what is wanted of one row's logits for these `words`, and returns their logsumexp. */
static float read_tile(const float *logits, Span words, int64_t all_words, const Wanted *wanted, int64_t row,
                       Candidate *best) {
    const int64_t n = words.end - words.first, count = wanted->best_count;
    float top = logits[0], total = 0;
#pragma omp simd reduction(max : top)
    for (int64_t i = 0; i < n; i++) top = logits[i] > top ? logits[i] : top;
#pragma omp simd reduction(+ : total)
    for (int64_t i = 0; i < n; i++) total += power_of_two((logits[i] - top) * LOG2_E);

    if (wanted->targets)
        for (int64_t i = wanted->starts[row]; i < wanted->starts[row + 1]; i++)
            if (wanted->targets[i] >= words.first && wanted->targets[i] < words.end)
                wanted->of_targets[i] = logits[wanted->targets[i] - words.first];
    if (count && top >= best[count - 1].logit)
        for (int64_t first = 0; first < n; first += LANES)
            for (uint64_t bits = bits_from(logits + first, best[count - 1].logit); bits; bits &= bits - 1) {
                const int64_t i = first + __builtin_ctzll(bits);
                if (i < n) insert((Candidate){logits[i], words.first + i}, best, count);
            }
    if (wanted->of_all) memcpy(wanted->of_all + row * all_words + words.first, logits, 4 * n);
    return top + logf(total);
}

/* The logits that were taken of a row become log-probabilities. `sums` has each tile's logsumexp. */
static void normalize_row(const float *sums, int64_t tiles, int64_t all_words, const Wanted *wanted, int64_t row,
                          const Candidate *best) {
    double top = sums[0], total = 0;
    for (int64_t tile = 0; tile < tiles; tile++) top = sums[tile] > top ? sums[tile] : top;
    for (int64_t tile = 0; tile < tiles; tile++) total += exp(sums[tile] - top);
    const float normalizer = top + log(total);

    if (wanted->targets)
        for (int64_t i = wanted->starts[row]; i < wanted->starts[row + 1]; i++) wanted->of_targets[i] -= normalizer;
    for (int64_t i = 0; i < wanted->best_count; i++) {
        wanted->best_words[row * wanted->best_count + i] = best[i].word;
        wanted->of_best[row * wanted->best_count + i] = best[i].logit - normalizer;
    }
    if (wanted->of_all) {
        float *all = wanted->of_all + row * all_words;
        SIMD for (int64_t i = 0; i < all_words; i++) all[i] -= normalizer;
    }
}
