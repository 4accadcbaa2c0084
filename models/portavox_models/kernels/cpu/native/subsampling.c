// Runs a FastConformer's subsampling in INT8, with one team of threads.
//
// The first convolution's output would overflow the cache, so only a few of its rows ever exist.
#include <omp.h>

#include "kernels.h"

struct separable { const struct depthwise *depthwise; const struct linear *pointwise; };

// Every convolution has 3 x 3 taps, a stride of 2 and a padding of 1, and all have as many channels.
struct subsampling {
    const struct depthwise *first;
    long stage_count;  // at least one
    const struct separable *const *stages;
};

enum { WINDOW_ROWS = 4 };  // the three that the taps cover, after one that makes up for the padding

struct scratch {
    struct operand quantized;  // the next product's input
    float *image;  // the latest stage's output
    float *windows;  // [threads, WINDOW_ROWS, width, channels]: rows of the first convolution's output
    float *pixels;  // [threads, channels]
    struct share *shares;  // [threads]
};

INLINE long halved(long size) { return (size + 1) / 2; }

static struct scratch take_scratch(struct arena *arena, struct image x, long channels) {
    long threads = omp_get_max_threads(), pixels = halved(halved(x.height)) * halved(halved(x.width));
    return (struct scratch){
        .quantized = take_operand(arena, pixels, channels),
        .image = take(arena, pixels * channels * sizeof(float)),
        .windows = take(arena, threads * WINDOW_ROWS * halved(x.width) * channels * sizeof(float)),
        .pixels = take(arena, threads * channels * sizeof(float)),
        .shares = take(arena, threads * sizeof(struct share)),
    };
}

// Computes row `down` of a stage's depthwise convolution of x, and quantises it as row `to` of the product's input.
static void prepare_row(const struct separable *stage, struct image x, long down, long to, const struct scratch *s) {
    float *pixel = s->pixels + omp_get_thread_num() * stage->depthwise->channels;
    for (long across = 0; across < halved(x.width); across++) {
        convolve_pixel(stage->depthwise, x, down, across, pixel);
        quantize_row(stage->pointwise, pixel, s->quantized, to * halved(x.width) + across);
    }
}

// Prepares the first stage's product. Each thread slides a window down its share of the first convolution's output.
static void prepare_first_stage(const struct subsampling *layer, struct image x, const struct scratch *s) {
    long channels = layer->first->channels, height = halved(x.height), width = halved(x.width), row = width * channels;
    float *window = s->windows + omp_get_thread_num() * WINDOW_ROWS * row;
    bool has_previous = false;
#pragma omp for schedule(static)
    for (long down = 0; down < halved(height); down++) {
        long top = 2 * down - 2;  // the row at the top of the window, which is never read
        if (has_previous) memcpy(window + row, window + 3 * row, row * sizeof(float));
        else if (down == 0) memset(window + row, 0, row * sizeof(float));
        long rows = least(WINDOW_ROWS, height - top);
        for (long i = has_previous || down == 0 ? 2 : 1; i < rows; i++)
            for (long across = 0; across < width; across++)
                convolve_pixel(layer->first, x, top + i, across, window + i * row + across * channels);
        prepare_row(layer->stages[0], (struct image){window, rows, width}, 1, down, s);
        has_previous = true;
    }
}

// features is [frames, mels], and out [frames, mels, channels] with the first two halved by each convolution.
EXPORT long subsample(const struct subsampling *layer, const float *features, float *out, long frames, long mels) {
    struct image input = {features, frames, mels};
    struct arena arena = {0};
    take_scratch(&arena, input, layer->first->channels);
    if (!allocate(&arena)) return -1;
    struct scratch s = take_scratch(&arena, input, layer->first->channels);
    memset(s.shares, 0, omp_get_max_threads() * sizeof(struct share));
#pragma omp parallel
    {
        struct image x = {s.image, halved(frames), halved(mels)};
        for (long n = 0; n < layer->stage_count; n++) {
            if (n == 0) prepare_first_stage(layer, input, &s);
            else {
#pragma omp for
                for (long down = 0; down < halved(x.height); down++) prepare_row(layer->stages[n], x, down, down, &s);
            }
            x.height = halved(x.height), x.width = halved(x.width);
            float *result = n + 1 < layer->stage_count ? s.image : out;
            team_product(layer->stages[n]->pointwise, s.quantized, x.height * x.width, result, NULL, s.shares);
        }
    }
    free(arena.memory);
    return 0;
}
