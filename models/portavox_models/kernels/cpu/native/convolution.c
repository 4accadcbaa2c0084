// Computes depthwise convolutions, and the GLU that precedes the one in a Conformer layer.
#include "vectors.h"

enum { MAX_TAPS = 9 };

// Describes one output position, and those of its taps that do not fall on padding.
struct pixel {
    const float *sources[MAX_TAPS], *weights[MAX_TAPS], *bias;
    float *out;
    long taps, inputs, activation;
};

// Computes one output position for `count` vectors of channels, starting at `first`.
INLINE void sum_taps(const struct pixel *p, long first, int count, long left) {
    floats sums[8];
    UNROLLED for (int v = 0; v < count; v++) sums[v] = load(p->bias + first + v * LANES, left);
    for (long tap = 0; tap < p->taps; tap++)
        UNROLLED for (int v = 0; v < count; v++) {
            floats x = p->inputs == 1 ? all(*p->sources[tap]) : load(p->sources[tap] + first + v * LANES, left);
            sums[v] += x * load(p->weights[tap] + first + v * LANES, left);
        }
    UNROLLED for (int v = 0; v < count; v++) store(p->out + first + v * LANES, left, activate(sums[v], p->activation));
}

// x is [batch, height, width, inputs], where inputs is `channels` or 1; weight is [rows, columns, channels].
EXPORT long depthwise(const float *x, const float *weight, const float *bias, float *out, long batch, long height,
                      long width, long inputs, long out_height, long out_width, long channels, long rows, long columns,
                      long stride_down, long stride_across, long above, long before, long activation) {
#pragma omp parallel for collapse(3)
    for (long n = 0; n < batch; n++)
        for (long down = 0; down < out_height; down++)
            for (long across = 0; across < out_width; across++) {
                struct pixel pixel = {.bias = bias, .inputs = inputs, .activation = activation};
                long top = down * stride_down - above, left = across * stride_across - before;
                for (long i = most(0, -top); i < least(rows, height - top); i++)
                    for (long j = most(0, -left); j < least(columns, width - left); j++) {
                        pixel.sources[pixel.taps] = x + ((n * height + top + i) * width + left + j) * inputs;
                        pixel.weights[pixel.taps++] = weight + (i * columns + j) * channels;
                    }
                pixel.out = out + ((n * out_height + down) * out_width + across) * channels;
                long c = 0;
                for (; c + 8 * LANES <= channels; c += 8 * LANES) sum_taps(&pixel, c, 8, LANES);
                for (; c < channels; c += LANES) sum_taps(&pixel, c, 1, channels - c);
            }
    return 0;
}

// Computes GLU, [rows, 2 * size] -> [rows, size]: the first half times the sigmoid of the second.
EXPORT long gate(const float *x, float *out, long rows, long size) {
#pragma omp parallel for
    for (long row = 0; row < rows; row++)
        for (long k = 0; k < size; k += LANES) {
            const float *from = x + 2 * row * size + k;
            store(out + row * size + k, size - k, load(from, size - k) * sigmoid(load(from + size, size - k)));
        }
    return 0;
}
