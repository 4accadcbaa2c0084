// Computes a wide convolution in the frequency domain, by the method that spectral.py describes.
//
// Time is counted from the middle of a tile here. The cosines then see only the sum of each two mirrored frames, and
// the sines only their difference, so each transform takes a third of the multiplications of a plain matrix.
#include <omp.h>

#include "kernels.h"

enum { AXES = 3 };  // the projections of each frequency bin
enum { MAX_GROUP_TILES = 16 * ROWS };  // enough to repay reading the weights; more would only leave the cache

struct spectral_layer {
    long bins, width, dilation, activation;  // a tile has 2 * bins frames
    const float *analysis;  // cosines and then sines, each [bins, frames in half a tile]
    const float *synthesis;  // likewise, each [half of a tile's valid outputs, bins]
    const float *bias;
    const struct linear *mixing;  // one matrix for each axis of each bin
};

// One tile. Its clip has `frames` rows from `first_row` on, and its first output is the clip's frame `start`.
struct span { long first_row, frames, start; };

// The spectra of `tiles` tiles. Each buffer has one row for every [bin, axis, tile].
struct group {
    long tiles;
    struct operand spectrum;  // in BF16 for a layer in BF16, and otherwise in FP32
    struct operand input;  // what is multiplied: the spectrum itself, or its integers
    float *mixed;
};

typedef float block_row[COLUMNS] __attribute__((aligned(64)));  // one frame or bin of a block of channels

static struct group take_group(struct arena *arena, const struct linear *mixing, long tiles) {
    long rows = mixing->matrices * tiles, channels = parts(mixing->inputs, COLUMNS) * COLUMNS;
    long stride = (mixing->format == BF16 ? channels / 2 : channels) + 16;  // a line more avoids set conflicts
    struct group group = {.tiles = tiles, .spectrum = {take(arena, rows * stride * sizeof(lane)), stride, NULL}};
    group.input = mixing->format == INT8 ? take_operand(arena, rows, mixing->inputs) : group.spectrum;
    group.mixed = take(arena, rows * mixing->outputs * sizeof(float));
    return group;
}

// out = matrix @ x, for a matrix of [rows, depth].
static void transform(const float *matrix, long rows, long depth, block_row *x, block_row *out) {
    for (long row = 0; row < rows; row += ROWS)
        multiply(FP32, &(struct tile){least(ROWS, rows - row), depth, (const lane *)matrix + row * depth, depth,
                                      (const lane *)x, COLUMNS, out[row], COLUMNS, (const lane *)matrix, 0});
}

// Loads some channels of a clip's frame. Outside the clip, and past the last channel, they are zero.
INLINE floats load_frame(const float *x, long channels, struct span span, long frame, long channel) {
    if (frame < 0 || frame >= span.frames || channel >= channels) return all(0);
    return load(x + (span.first_row + frame) * channels + channel, channels - channel);
}

INLINE void store_spectrum(long format, struct operand to, long row, long channel, floats x) {
    if (format == BF16) {
        typedef uint16_t halves __attribute__((vector_size(2 * LANES)));
        halves rounded = __builtin_convertvector(((lanes)x + 0x8000) >> 16, halves);
        memcpy(to.x + row * to.stride + channel / 2, &rounded, sizeof rounded);
    } else store((float *)to.x + row * to.stride + channel, LANES, x);
}

// Transforms one block of a tile's input channels into the spectrum.
static void analyse(const struct spectral_layer *layer, const float *x, struct span span, struct group group, long tile,
                    long column) {
    long bins = layer->bins, step = layer->dilation, inputs = layer->mixing->inputs, format = layer->mixing->format;
    long first = span.start - layer->width / 2 * step, last = first + (2 * bins - 1) * step;
    block_row even[bins], odd[bins], cosine[bins], sine[bins];
    for (long n = 0; n < bins; n++)
        UNROLLED for (long j = 0; j < COLUMNS; j += LANES) {
            floats early = load_frame(x, inputs, span, first + n * step, column + j);
            floats late = load_frame(x, inputs, span, last - n * step, column + j);
            store(even[n] + j, LANES, early + late);
            store(odd[n] + j, LANES, early - late);
        }
    transform(layer->analysis, bins, bins, even, cosine);
    transform(layer->analysis + bins * bins, bins, bins, odd, sine);
    for (long bin = 0; bin < bins; bin++)
        UNROLLED for (long j = 0; j < COLUMNS; j += LANES) {
            floats c = load(cosine[bin] + j, LANES), s = load(sine[bin] + j, LANES);
            floats axes[AXES] = {c, -0.5f * c - s, -0.5f * c + s};
            UNROLLED for (long axis = 0; axis < AXES; axis++) {
                long row = (bin * AXES + axis) * group.tiles + tile;
                store_spectrum(format, group.spectrum, row, column + j, axes[axis]);
            }
        }
}

// Transforms one block of a tile's output channels back, adds the bias, activates, and stores those inside the clip.
static void synthesise(const struct spectral_layer *layer, struct group group, long tile, long column, struct span span,
                       float *out) {
    long bins = layer->bins, step = layer->dilation, outputs = layer->mixing->outputs, plane = group.tiles * outputs;
    long half = bins - layer->width / 2, width = least(COLUMNS, outputs - column);
    block_row cosine[bins], sine[bins], even[half], odd[half];
    for (long bin = 0; bin < bins; bin++)
        UNROLLED for (long j = 0; j < COLUMNS; j += LANES) {
            const float *from = group.mixed + bin * AXES * plane + tile * outputs + column + j;
            floats axes[AXES] = {0};
            if (j < width)
                UNROLLED for (long axis = 0; axis < AXES; axis++) axes[axis] = load(from + axis * plane, width - j);
            store(cosine[bin] + j, LANES, axes[0] - 0.5f * (axes[1] + axes[2]));
            store(sine[bin] + j, LANES, axes[1] - axes[2]);
        }
    transform(layer->synthesis, half, bins, cosine, even);
    transform(layer->synthesis + half * bins, half, bins, sine, odd);
    for (long n = 0, frame = span.start; n < 2 * half && frame < span.frames; n++, frame += step) {
        long mirrored = least(n, 2 * half - 1 - n);
        float sign = n < half ? 1 : -1, *to = out + (span.first_row + frame) * outputs + column;
        for (long j = 0; j < width; j += LANES) {
            floats y = load(even[mirrored] + j, LANES) + sign * load(odd[mirrored] + j, LANES);
            store(to + j, width - j, activate(y + load(layer->bias + column + j, width - j), layer->activation));
        }
    }
}

// Convolves one group of tiles. Every thread of a team calls this.
static void convolve_group(const struct spectral_layer *layer, const float *x, const struct span *spans, float *out,
                           struct group group, struct share *shares) {
    const struct linear *mixing = layer->mixing;
#pragma omp for collapse(2)
    for (long tile = 0; tile < group.tiles; tile++)
        for (long column = 0; column < mixing->inputs; column += COLUMNS)
            analyse(layer, x, spans[tile], group, tile, column);
    if (mixing->format == INT8) {
#pragma omp for
        for (long row = 0; row < mixing->matrices * group.tiles; row++)
            quantize_row(mixing, (const float *)group.spectrum.x + row * group.spectrum.stride, group.input, row);
    }
    team_product(mixing, group.input, group.tiles, group.mixed, NULL, shares);
#pragma omp for collapse(2)
    for (long tile = 0; tile < group.tiles; tile++)
        for (long column = 0; column < mixing->outputs; column += COLUMNS)
            synthesise(layer, group, tile, column, spans[tile], out);
}

// x is [rows, inputs] and out [rows, outputs]. The tiles are convolved in equal groups, each of which fits `scratch`.
EXPORT long spectral_convolution(const struct spectral_layer *layer, const float *x, const struct span *spans,
                                 long tiles, float *out, char *scratch, long scratch_bytes) {
    struct arena one_tile = {0};
    take_group(&one_tile, layer->mixing, 1);
    if (one_tile.used > scratch_bytes) return -1;
    long groups = parts(tiles, least(MAX_GROUP_TILES, scratch_bytes / one_tile.used));
    struct share shares[omp_get_max_threads()];
    memset(shares, 0, sizeof shares);
#pragma omp parallel
    for (long n = 0; n < groups; n++) {
        long first = tiles * n / groups, count = tiles * (n + 1) / groups - first;
        struct arena arena = {scratch, 0};
        convolve_group(layer, x, spans + first, out, take_group(&arena, layer->mixing, count), shares);
    }
    return 0;
}
