// Computes matrix products. A row's result depends on no other row, nor on the number of rows or threads.
#include <math.h>
#include <omp.h>
#include <stdlib.h>

#include "vectors.h"

enum { BLOCK_LANES = 1536 * COLUMNS };  // a block of input this large fits in L2 beside two panels
enum { NEIGHBOURS = 3 };  // threads to steal work from: polling a large team would outlast a small product

EXPORT long panel_columns(void) { return COLUMNS; }

INLINE void multiply_as(enum format format, int rows, struct tile t) {
    floats sums[ROWS][VECTORS] = {0};
    accumulate_tile(format, rows, t, sums);
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int j = 0; j < VECTORS; j++) store(t.out + i * t.out_stride + j * LANES, LANES, sums[i][j]);
}

// Multiplies one tile. The loops unroll into a version for each format and row count, with the sums in registers.
void multiply(enum format format, const struct tile *tile) {
    UNROLLED for (enum format each = INT8; each <= FP32; each++)
        UNROLLED for (int rows = 1; rows <= ROWS; rows++)
            if (format == each && tile->rows == rows) multiply_as(each, rows, *tile);
}

// Rounds x * factors * scale + zero, and adds `shift`, to make bytes. Past `size` x counts as 0, up to a whole vector.
INLINE void to_bytes(const float *x, const float *factors, long size, float scale, float zero, int shift, uint8_t *to) {
    for (long k = 0; k < size; k += LANES)
        store_bytes(to + k, round_to_ints(load(x + k, size - k) * load(factors + k, size - k) * scale + zero) + shift);
}

// weight * factors, [outputs, inputs], becomes `panels`, [outputs / COLUMNS, inputs / 4, COLUMNS, 4], times
// each output's scale. `sums` gets the sum of each output's integers.
//
// Without VNNI two neighbouring products are added in 16 bits, so two neighbouring weights may add up to 128
// at most. That costs less than half a bit, and every instruction set then computes the very same integers.
EXPORT long quantize_weights(const float *weight, const float *factors, long outputs, long inputs, lane *panels,
                             float *scales, int32_t *sums) {
    long depth = parts(inputs, 4);
#pragma omp parallel for
    for (long output = 0; output < parts(outputs, COLUMNS) * COLUMNS; output++) {
        const float *row = weight + least(output, outputs - 1) * inputs;
        floats peak = all(1e-20f);
        for (long k = 0; k < inputs; k += LANES) {
            floats w = load(row + k, inputs - k) * load(factors + k, inputs - k);
            floats pair = w + swap_neighbours(w);
            peak = larger(peak, larger(larger(w, -w), larger(pair, -pair)));
        }
        float scale = scales[output] = highest(peak) / 127;
        lane *column = panels + output / COLUMNS * COLUMNS * depth + output % COLUMNS;
        lane part[256];
        int32_t sum = 0;
        for (long k = 0; k < inputs; k += sizeof part) {
            long size = least(sizeof part, inputs - k);
            to_bytes(row + k, factors + k, size, 1 / scale, 0, 0, (uint8_t *)part);
            for (long i = 0; i < size; i++) sum += ((int8_t *)part)[i];
            for (long i = 0; i < parts(size, 4); i++) column[(k / 4 + i) * COLUMNS] = part[i];
        }
        sums[output] = sum;
    }
    return 0;
}

struct grid { float step; int32_t zero; };

// Quantises a row asymmetrically, from its lowest value to its highest. After SiLU that gains a whole bit.
static struct grid quantize_row(const float *x, const float *factors, long size, lane *to) {
    floats below = all(0), above = all(1e-20f);
    for (long k = 0; k < size; k += LANES) {
        floats value = load(x + k, size - k) * load(factors + k, size - k);
        below = larger(below, -value), above = larger(above, value);
    }
    // One of the 255 steps is kept spare, so that the zero point can be rounded to an integer.
    float step = (highest(below) + highest(above)) / 254, zero = ceilf(highest(below) / step);
    to_bytes(x, factors, size, 1 / step, zero, LOWEST_INPUT, (uint8_t *)to);
    return (struct grid){step, zero + LOWEST_INPUT};
}

struct product {
    enum format format;
    long matrices, rows, depth, outputs, activation;
    const lane *x, *panels;
    long x_stride;
    const float *bias;  // this, `scales` and `sums` are padded to whole panels
    float *out;
    const struct grid *grids;  // the rest is for INT8 only
    const float *scales;
    const int32_t *sums;
};

INLINE void finish_row(const struct product *p, const float *sums, long row, long column) {
    for (long end = least(column + COLUMNS, p->outputs); column < end; column += LANES, sums += LANES) {
        floats y = load(sums, LANES);
        if (p->format == INT8) {
            ints offsets = (ints)load((const float *)p->sums + column, LANES) * p->grids[row].zero;
            y = to_floats((ints)y - offsets) * (load(p->scales + column, LANES) * p->grids[row].step);
        }
        if (p->bias) y += load(p->bias + column, LANES);
        store(p->out + row * p->outputs + column, p->outputs - column, activate(y, p->activation));
    }
}

// Multiplies rows by one panel. Each tile prefetches part of the next panel, or a small batch would wait for memory.
INLINE void apply_panel(const struct product *p, long panel, long first, long last) {
    long panels = parts(p->outputs, COLUMNS), pace = least(parts(COLUMNS, parts(last - first, ROWS)), 16);
    long start = panel / panels * p->rows, column = panel % panels * COLUMNS;
    const lane *w = p->panels + panel * p->depth * COLUMNS, *ahead = w + p->depth * COLUMNS;
    for (long row = start + first; row < start + last; row += ROWS, ahead += pace * p->depth) {
        float sums[ROWS][COLUMNS] __attribute__((aligned(64)));
        long rows = least(ROWS, start + last - row);
        multiply(p->format, &(struct tile){rows, p->depth, p->x + row * p->x_stride, p->x_stride, w, COLUMNS, sums[0],
                                           COLUMNS, ahead, pace});
        for (long i = 0; i < rows; i++) finish_row(p, sums[i], row + i, column);
    }
}

struct share { long taken; } __attribute__((aligned(64)));  // how many of one thread's work items are claimed

// Runs on every thread of a team. Each multiplies its share of the panels and then steals work from its neighbours,
// because cores differ in speed: some are efficiency cores, and cloud cores are shared with other tenants.
static void share_product(struct product p, struct share *shares) {
    long team = omp_get_num_threads(), panels = p.matrices * parts(p.outputs, COLUMNS);
    long block = parts(parts(p.rows, parts(p.rows * p.depth, BLOCK_LANES)), ROWS) * ROWS;
    for (long turn = 0; turn < least(team, 1 + NEIGHBOURS); turn++) {
        long owner = (omp_get_thread_num() + turn) % team, n;
        long start = panels * owner / team, count = panels * (owner + 1) / team - start;
        while ((n = __atomic_fetch_add(&shares[owner].taken, 1, __ATOMIC_RELAXED)) < count * parts(p.rows, block))
            apply_panel(&p, start + n % count, n / count * block, least((n / count + 1) * block, p.rows));
    }
}

// out = activation(x @ weight.T + bias) for each of `matrices`. x is [matrices, rows, depth] lanes in `format`.
EXPORT long float_product(long format, const lane *x, const lane *panels, const float *bias, float *out,
                          long matrices, long rows, long depth, long outputs, long activation) {
    struct share shares[omp_get_max_threads()];
    memset(shares, 0, sizeof shares);
#pragma omp parallel
    share_product((struct product){format, matrices, rows, depth, outputs, activation, x, panels, depth, bias, out,
                                   NULL, NULL, NULL}, shares);
    return 0;
}

// Computes the same in INT8, for one matrix from `quantize_weights`. It quantises x * factors itself.
EXPORT long int8_product(const float *x, const float *factors, const lane *panels, const float *scales,
                         const int32_t *sums, const float *bias, float *out, long rows, long inputs, long outputs,
                         long activation) {
    long stride = (parts(inputs, 64) | 1) * 16;  // an odd number of cache lines, to avoid set conflicts
    lane *bytes = malloc(rows * (stride * sizeof(lane) + sizeof(struct grid)));
    if (!bytes) return -1;
    struct grid *grids = (struct grid *)(bytes + rows * stride);
    struct share shares[omp_get_max_threads()];
    memset(shares, 0, sizeof shares);
#pragma omp parallel
    {
#pragma omp for
        for (long row = 0; row < rows; row++)
            grids[row] = quantize_row(x + row * inputs, factors, inputs, bytes + row * stride);
        share_product((struct product){INT8, 1, rows, parts(inputs, 4), outputs, activation, bytes, panels, stride,
                                       bias, out, grids, scales, sums}, shares);
    }
    free(bytes);
    return 0;
}
