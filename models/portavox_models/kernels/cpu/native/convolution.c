// Computes depthwise convolutions, and the GLU that precedes the one in a Conformer layer.
#include "kernels.h"

enum { MAX_TAPS = 9 };
enum { RUN = 8 };  // vectors of channels that are summed side by side

// Those taps of one output position that do not fall on padding.
struct taps { const float *sources[MAX_TAPS], *weights[MAX_TAPS]; long count; };

// Computes `vectors` vectors of channels, starting at `first`. With `is_shared`, all of them read one input.
INLINE void sum_taps(const struct depthwise *layer, const struct taps *taps, bool is_shared, long first, int vectors,
                     long left, float *out) {
    floats sums[RUN];
    UNROLLED for (int v = 0; v < vectors; v++) sums[v] = load(layer->bias + first + v * LANES, left);
    for (long tap = 0; tap < taps->count; tap++)
        UNROLLED for (int v = 0; v < vectors; v++) {
            floats x = is_shared ? all(*taps->sources[tap]) : load(taps->sources[tap] + first + v * LANES, left);
            sums[v] += x * load(taps->weights[tap] + first + v * LANES, left);
        }
    UNROLLED for (enum activation each = NONE; each <= GELU; each++)
        if (layer->activation == each)
            UNROLLED for (int v = 0; v < vectors; v++) store(out + first + v * LANES, left, activate(sums[v], each));
}

void convolve_pixel(const struct depthwise *layer, struct image x, long down, long across, float *out) {
    struct axis vertical = *layer->down, horizontal = *layer->across;
    long top = down * vertical.stride - vertical.padding, left = across * horizontal.stride - horizontal.padding;
    long inputs = layer->inputs, channels = layer->channels, c = 0;
    struct taps taps;
    taps.count = 0;
    for (long i = most(0, -top); i < least(vertical.taps, x.height - top); i++)
        for (long j = most(0, -left); j < least(horizontal.taps, x.width - left); j++) {
            taps.sources[taps.count] = x.pixels + ((top + i) * x.width + left + j) * inputs;
            taps.weights[taps.count++] = layer->weight + (i * horizontal.taps + j) * channels;
        }
    for (; c + RUN * LANES <= channels; c += RUN * LANES) {
        if (inputs == 1) sum_taps(layer, &taps, true, c, RUN, LANES, out);
        else sum_taps(layer, &taps, false, c, RUN, LANES, out);
    }
    for (; c < channels; c += LANES) sum_taps(layer, &taps, inputs == 1, c, 1, channels - c, out);
}

// x is [batch, height, width, inputs], and out [batch, out_height, out_width, channels].
EXPORT long depthwise(const struct depthwise *layer, const float *x, float *out, long batch, long height, long width,
                      long out_height, long out_width) {
#pragma omp parallel for collapse(3)
    for (long n = 0; n < batch; n++)
        for (long down = 0; down < out_height; down++)
            for (long across = 0; across < out_width; across++)
                convolve_pixel(layer, (struct image){x + n * height * width * layer->inputs, height, width}, down,
                               across, out + ((n * out_height + down) * out_width + across) * layer->channels);
    return 0;
}

void gate_row(const float *x, long size, float *out) {
    for (long k = 0; k < size; k += LANES)
        store(out + k, size - k, load(x + k, size - k) * sigmoid(load(x + size + k, size - k)));
}

// [rows, 2 * size] -> [rows, size].
EXPORT long gate(const float *x, float *out, long rows, long size) {
#pragma omp parallel for
    for (long row = 0; row < rows; row++) gate_row(x + 2 * row * size, size, out + row * size);
    return 0;
}
