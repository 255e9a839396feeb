/* AMX's instructions as plain loops, after Intel's description, for a CPU that lacks them. */

#include <immintrin.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#undef _tile_zero
#undef _tile_loadd
#undef _tile_stored
#undef _tile_dpbusd
#undef _tile_dpbf16ps

static __thread int is_configured;
static __thread union {
    uint8_t bytes[16][64];
    int8_t signed_bytes[16][64];
    uint16_t halves[16][32];
    int32_t integers[16][16];
    float floats[16][16];
} registers[8];

static void configure(const uint8_t *shapes) {
    uint8_t expected[64] = {1};
    for (int i = 0; i < 8; i++) expected[16 + 2 * i] = 64, expected[48 + i] = 16;
    is_configured = !memcmp(shapes, expected, 64);
}

static float widen(uint16_t half) { return (union { uint32_t bits; float value; }){(uint32_t)half << 16}.value; }

#define EACH_ROW if (!is_configured) abort(); for (int m = 0; m < 16; m++)
#define EACH_TERM(parts) EACH_ROW for (int n = 0; n < 16; n++) for (int k = 0; k < 16; k++) for (int i = 0; i < parts; i++)

#define _tile_loadconfig(shapes) configure((const uint8_t *)(shapes))
#define _tile_release() (is_configured = 0)
#define _tile_zero(t) { EACH_ROW memset(registers[t].bytes[m], 0, 64); }
#define _tile_loadd(t, base, stride) { EACH_ROW memcpy(registers[t].bytes[m], (const char *)base + m * stride, 64); }
#define _tile_stored(t, base, stride) { EACH_ROW memcpy((char *)base + m * stride, registers[t].bytes[m], 64); }
#define _tile_dpbusd(c, a, b) \
    { EACH_TERM(4) registers[c].integers[m][n] += registers[a].bytes[m][4 * k + i] * registers[b].signed_bytes[k][4 * n + i]; }
#define _tile_dpbf16ps(c, a, b) \
    { EACH_TERM(2) registers[c].floats[m][n] += widen(registers[a].halves[m][2 * k + i]) * widen(registers[b].halves[k][2 * n + i]); }
