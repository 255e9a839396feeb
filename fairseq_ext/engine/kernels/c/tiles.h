/* The product of a few rows and a few columns, in each format and instruction set.
 *
 * An int32 holds four int8 numbers, two in bf16 or one in fp32. The weights lie in panels of 16
 * outputs, each [int32s][16]. So one loop serves all formats, and AMX reads the same layout.
 */

enum Format { INT8, BF16, FP32, BY_FEATURE };

#define PANEL 16
#if LANES == 16 || defined(WITH_AMX)
#define COLUMNS (4 * PANEL) /* AMX needs whole pairs of panels, however wide the vectors are. */
#else
#define COLUMNS PANEL
#endif
#define VECTORS (COLUMNS / LANES)
#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
#define VECTOR_ROWS 6
#else
#define VECTOR_ROWS 4
#ifndef WITH_AMX
#define ADDS_IN_16_BITS
#endif
#endif
#define RUN 16 /* In int32s. */
#define AMX_ROWS 32

typedef struct {
    const int32_t *rows, *weights;
    int64_t stride, int32s;   /* From row to row, and in a row. */
    const char *ahead;       /* Weights that are needed next, and are fetched meanwhile. */
    int64_t ahead_step;      /* In bytes, for each int32 of a row. */
    const int32_t *first_sums; /* Where sums are in 16 bits: [runs][PANEL], what each starts from. */
} Tile;

/* Inputs in int8 are unsigned, and weights signed. */
INLINE ints multiply_add(int format, ints sums, ints inputs, ints weights) {
    if (format == FP32) return (ints)((floats)sums + (floats)inputs * (floats)weights);
#if defined(__AVX512VNNI__)
    if (format == BF16) return (ints)_mm512_dpbf16_ps((__m512)sums, (__m512bh)inputs, (__m512bh)weights);
    /* With the intrinsics, GCC 12 copies each sum between registers in every at. */
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(inputs), "v"(weights));
#elif defined(__AVXVNNI__)
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(inputs), "x"(weights));
#endif
    return sums;
}

INLINE void multiply_by_vectors(int format, Tile tile, int32_t *out) {
    ints sums[VECTOR_ROWS][VECTORS];
    UNROLLED for (int r = 0; r < VECTOR_ROWS; r++)
        UNROLLED for (int v = 0; v < VECTORS; v++) sums[r][v] = (ints){0};
    for (int64_t at = 0; at < tile.int32s; at++) {
        ints weights[VECTORS];
        UNROLLED for (int v = 0; v < VECTORS; v++) {
            const int32_t *panel = tile.weights + v * LANES / PANEL * tile.int32s * PANEL;
            weights[v] = *(const ints *)(panel + at * PANEL + v * LANES % PANEL);
        }
        __builtin_prefetch(tile.ahead + at * tile.ahead_step, 0, 2);
        UNROLLED for (int r = 0; r < VECTOR_ROWS; r++) {
            const ints inputs = (ints){0} + tile.rows[r * tile.stride + at];
            UNROLLED for (int v = 0; v < VECTORS; v++)
                sums[r][v] = multiply_add(format, sums[r][v], inputs, weights[v]);
        }
    }
    UNROLLED for (int r = 0; r < VECTOR_ROWS; r++)
        UNROLLED for (int v = 0; v < VECTORS; v++) ((ints *)out)[r * VECTORS + v] = sums[r][v];
}

#ifdef ADDS_IN_16_BITS
/* Each half of an int32 adds up the 32 products of a run, and only then is widened. That saves a third
 * of the multiplications. On the way the sum may wrap around, but in the end it fits: see RUN_NORM. */
INLINE void multiply_in_16_bits(Tile tile, int32_t *out) {
    static const int16_t ones[16] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    __m256i *wide = (__m256i *)out;
    UNROLLED for (int i = 0; i < VECTOR_ROWS * VECTORS; i++) wide[i] = _mm256_setzero_si256();
    for (int64_t run = 0; run < tile.int32s; run += RUN) {
        ints sums[VECTOR_ROWS][VECTORS];
        UNROLLED for (int r = 0; r < VECTOR_ROWS; r++)
            UNROLLED for (int v = 0; v < VECTORS; v++) sums[r][v] = ((const ints *)(tile.first_sums + run))[v];
        UNROLLED for (int64_t four = run; four < run + RUN; four += 4) {
            __builtin_prefetch(tile.ahead + four * tile.ahead_step, 0, 2);
            __builtin_prefetch(tile.ahead + (four + 2) * tile.ahead_step, 0, 2);
            UNROLLED for (int64_t at = four; at < four + 4; at++) {
                const ints *weights = (const ints *)(tile.weights + at * PANEL), left = weights[0], right = weights[1];
                UNROLLED for (int r = 0; r < VECTOR_ROWS; r++) {
                    ints inputs = (ints){0} + tile.rows[r * tile.stride + at], products;
                    /* Left to itself, GCC runs out of registers here. */
                    __asm__ volatile("vpmaddubsw %4, %3, %2; vpaddw %2, %0, %0; vpmaddubsw %5, %3, %3; vpaddw %3, %1, %1"
                                     : "+x"(sums[r][0]), "+x"(sums[r][1]), "=&x"(products), "+x"(inputs)
                                     : "x"(left), "x"(right));
                }
            }
        }
        UNROLLED for (int i = 0; i < VECTOR_ROWS * VECTORS; i++)
            __asm__ volatile("vpmaddwd %2, %1, %1; vpaddd %0, %1, %1; vmovdqu %1, %0"
                             : "+m"(wide[i]), "+x"(sums[i / VECTORS][i % VECTORS]) : "m"(ones));
    }
}
#endif

#ifdef WITH_AMX
INLINE int uses_amx(int format) { return format == INT8 || format == BF16; }

/* All eight registers hold 16 rows of 64 bytes. */
static const struct { uint8_t palette, reserved[15]; uint16_t bytes[16]; uint8_t rows[16]; }
    AMX_SHAPES = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};

INLINE void start_tiles(int format) { if (uses_amx(format)) _tile_loadconfig(&AMX_SHAPES); }
INLINE void end_tiles(int format) { if (uses_amx(format)) _tile_release(); }

/* Registers 0 to 3 hold the sums, 4 and 5 the inputs, and 6 and 7 the weights.
 * Some releases of GCC put no brackets around the arguments of these macros. */
INLINE void multiply_by_amx(int format, Tile tile, int32_t *out) {
    __asm__ volatile("" ::: "memory"); /* GCC does not know that a tile's load reads memory. */
    for (int column = 0; column < COLUMNS; column += 2 * PANEL) {
        const int32_t *weights = tile.weights + column * tile.int32s;
        _tile_zero(0); _tile_zero(1); _tile_zero(2); _tile_zero(3);
        for (int64_t at = 0; at < tile.int32s; at += 16) {
            const char *ahead = tile.ahead + (column / (2 * PANEL) * tile.int32s + at) * tile.ahead_step / 2;
            for (int64_t byte = 0; byte < 8 * tile.ahead_step; byte += 64) __builtin_prefetch(ahead + byte, 0, 2);
            _tile_loadd(4, (tile.rows + at), (4 * tile.stride));
            _tile_loadd(6, (weights + at * PANEL), (4 * PANEL));
            _tile_loadd(7, (weights + (tile.int32s + at) * PANEL), (4 * PANEL));
            _tile_loadd(5, (tile.rows + 16 * tile.stride + at), (4 * tile.stride));
            if (format == INT8) {
                _tile_dpbusd(0, 4, 6); _tile_dpbusd(1, 4, 7); _tile_dpbusd(2, 5, 6); _tile_dpbusd(3, 5, 7);
            } else {
                _tile_dpbf16ps(0, 4, 6); _tile_dpbf16ps(1, 4, 7); _tile_dpbf16ps(2, 5, 6); _tile_dpbf16ps(3, 5, 7);
            }
        }
        _tile_stored(0, (out + column), (4 * COLUMNS));
        _tile_stored(1, (out + column + PANEL), (4 * COLUMNS));
        _tile_stored(2, (out + 16 * COLUMNS + column), (4 * COLUMNS));
        _tile_stored(3, (out + 16 * COLUMNS + column + PANEL), (4 * COLUMNS));
    }
}
#else
INLINE int uses_amx(int format) { return 0; }
INLINE void start_tiles(int format) {}
INLINE void end_tiles(int format) {}
INLINE void multiply_by_amx(int format, Tile tile, int32_t *out) {}
#endif

INLINE int tile_rows(int format) { return uses_amx(format) ? AMX_ROWS : VECTOR_ROWS; }

/* [tile_rows][COLUMNS] sums: integers in int8, and otherwise floats. */
INLINE void multiply_tile(int format, Tile tile, int32_t *out) {
    if (uses_amx(format)) multiply_by_amx(format, tile, out);
#ifdef ADDS_IN_16_BITS
    else if (format == INT8) multiply_in_16_bits(tile, out);
#endif
    else multiply_by_vectors(format, tile, out);
}
