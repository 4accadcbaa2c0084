// Computes matrix products. A row's result depends on no other row, nor on the number of rows or threads.
#include <math.h>
#include <omp.h>

#include "kernels.h"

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

struct operand take_operand(struct arena *arena, long rows, long inputs) {
    long stride = (parts(inputs, 64) | 1) * 16;  // an odd number of cache lines, to avoid set conflicts
    lane *x = take(arena, rows * stride * sizeof(lane));
    return (struct operand){x, stride, take(arena, rows * sizeof(struct grid))};
}

// The grid is asymmetric, from the row's lowest value to its highest. After SiLU that gains a whole bit.
void quantize_row(const struct linear *layer, const float *x, struct operand to, long row) {
    const float *factors = layer->smoothing;
    long size = layer->inputs;
    floats lowest = all(0), above = all(1e-20f);
    floats fault = all(0);  // becomes NaN if a value is not finite. Bytes would hide that, so the step carries it
    for (long k = 0; k < size; k += LANES) {
        floats value = load(x + k, size - k) * load(factors + k, size - k);
        lowest = smaller(value, lowest), above = larger(value, above);
        fault += 0 * value;
    }
    // One of the 255 steps is kept spare, so that the zero point can be rounded to an integer.
    float below = highest(-lowest), step = (below + highest(above)) / 254, zero = ceilf(below / step);
    to_bytes(x, factors, size, 1 / step, zero, LOWEST_INPUT, (uint8_t *)(to.x + row * to.stride));
    to.grids[row] = (struct grid){step + total(fault), zero + LOWEST_INPUT};
}

INLINE long depth_of(const struct linear *layer) {
    return parts(layer->inputs, layer->format == INT8 ? 4 : layer->format == BF16 ? 2 : 1);
}

INLINE long count_panels(const struct linear *layer) { return layer->matrices * parts(layer->outputs, COLUMNS); }
INLINE const lane *panel_at(const struct linear *layer, long n) { return layer->panels + n * depth_of(layer) * COLUMNS; }

// Rescales a tile's sums, adds the bias, activates, and stores the first `width` columns.
INLINE void finish_as(long activation, long width, const struct linear *layer, const float (*sums)[COLUMNS],
                      const struct grid *grids, long rows, long panel, long column, float *out) {
    long outputs = layer->outputs;
    for (long j = 0; j < width; j += LANES) {
        floats bias = layer->bias ? load(layer->bias + column + j, LANES) : all(0);
        floats scales = grids ? load(layer->scales + panel * COLUMNS + j, LANES) : all(0);
        ints weight_sums = (ints)(grids ? load((const float *)layer->sums + panel * COLUMNS + j, LANES) : all(0));
        for (long i = 0; i < rows; i++) {
            floats y = load(sums[i] + j, LANES);
            y = grids ? to_floats((ints)y - weight_sums * grids[i].zero) * (scales * grids[i].step) + bias : y + bias;
            store(out + i * outputs + column + j, width - j, activate(y, activation));
        }
    }
}

// The loop unrolls into a version for each activation, so that the usual tile is finished without branches.
static void finish(const struct linear *layer, const float (*sums)[COLUMNS], const struct grid *grids, long rows,
                   long panel, long column, float *out) {
    long width = least(COLUMNS, layer->outputs - column);
    UNROLLED for (enum activation each = NONE; each <= GELU; each++)
        if (layer->activation == each) finish_as(each, width, layer, sums, grids, rows, panel, column, out);
}

// Multiplies rows by one panel. Each tile prefetches part of the panel `ahead`, or a small batch would wait for
// memory. The tiles are of nearly one height, because a thin one would ask for its part faster than memory delivers.
static void apply_panel(const struct linear *layer, struct operand input, long first, long rows, long panel,
                        const lane *ahead, float *out) {
    long depth = depth_of(layer), column = panel % parts(layer->outputs, COLUMNS) * COLUMNS;
    long tiles = parts(rows, ROWS), pace = least(parts(COLUMNS, tiles), 16);
    for (long row = first; tiles; tiles--, ahead += pace * depth) {
        float sums[ROWS][COLUMNS] __attribute__((aligned(64)));
        long height = parts(first + rows - row, tiles);
        multiply(layer->format, &(struct tile){height, depth, input.x + row * input.stride, input.stride,
                                               panel_at(layer, panel), COLUMNS, sums[0], COLUMNS, ahead, pace});
        finish(layer, sums, input.grids ? input.grids + row : NULL, height, panel, column, out + row * layer->outputs);
        row += height;
    }
}

// Each thread multiplies its share of the panels and then steals work from its neighbours, because cores differ in
// speed: some are efficiency cores, and cloud cores are shared with other tenants.
void team_product(const struct linear *layer, struct operand input, long rows, float *out, const struct linear *next,
                  struct share *shares) {
    long team = omp_get_num_threads(), thread = omp_get_thread_num(), panels = count_panels(layer);
    long block = parts(parts(rows, parts(rows * depth_of(layer), BLOCK_LANES)), ROWS) * ROWS;
    const lane *afterwards = next ? panel_at(next, count_panels(next) * thread / team) : NULL;
    for (long turn = 0; turn < least(team, 1 + NEIGHBOURS); turn++) {
        long owner = (thread + turn) % team, start = panels * owner / team, count = panels * (owner + 1) / team - start;
        long items = count * parts(rows, block);
        for (long n; (n = __atomic_fetch_add(&shares[owner].taken, 1, __ATOMIC_RELAXED)) < items;) {
            long panel = start + n % count, first = n / count * block, matrix = panel / (panels / layer->matrices);
            const lane *ahead = n + 1 == items && next ? afterwards : panel_at(layer, start + (n + 1) % count);
            apply_panel(layer, input, matrix * rows + first, least(block, rows - first), panel, ahead, out);
        }
    }
#pragma omp barrier
    shares[thread].taken = 0;
}

// out = activation(x @ weight.T + bias) for each matrix. x is [matrices, rows, depth] lanes in the layer's format.
EXPORT long float_product(const struct linear *layer, lane *x, float *out, long rows) {
    struct share shares[omp_get_max_threads()];
    memset(shares, 0, sizeof shares);
#pragma omp parallel
    team_product(layer, (struct operand){x, depth_of(layer), NULL}, rows, out, NULL, shares);
    return 0;
}

// Computes the same in INT8, for one matrix from `quantize_weights`. It quantises x itself.
EXPORT long int8_product(const struct linear *layer, const float *x, float *out, long rows) {
    struct arena arena = {0};
    take_operand(&arena, rows, layer->inputs);
    if (!allocate(&arena)) return -1;
    struct operand input = take_operand(&arena, rows, layer->inputs);
    struct share shares[omp_get_max_threads()];
    memset(shares, 0, sizeof shares);
#pragma omp parallel
    {
#pragma omp for
        for (long row = 0; row < rows; row++) quantize_row(layer, x + row * layer->inputs, input, row);
        team_product(layer, input, rows, out, NULL, shares);
    }
    free(arena.memory);
    return 0;
}
