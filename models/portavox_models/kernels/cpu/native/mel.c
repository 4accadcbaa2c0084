// Computes mel spectra. Each lane of a vector holds another frame, so the FFT is the textbook's scalar one.
#include <omp.h>

#include "kernels.h"

struct mel {
    long n_fft, hop, mels;  // n_fft is a power of two
    double preemphasis;
    const float *window;  // [n_fft]
    const int64_t *reversed;  // [n_fft]: each index with its bits in reverse
    const float *roots;  // [n_fft / 2, 2]: the real and imaginary parts of exp(-2 pi i k / n_fft)
    const float *filters;  // [mels, n_fft / 2 + 1]
    const int64_t *bands;  // [mels, 2]: the first bin of each filter that is not zero, and the one after its last
};

struct complex { floats re, im; };

// One thread's memory: the samples that LANES frames span, and their spectra.
struct scratch { float *samples; struct complex *bins; };

INLINE long span_of(const struct mel *layer) { return (LANES - 1) * layer->hop + layer->n_fft; }

static struct scratch take_scratch(struct arena *arena, const struct mel *layer) {
    float *samples = take(arena, span_of(layer) * sizeof(float));
    return (struct scratch){samples, take(arena, layer->n_fft * sizeof(struct complex))};
}

// Transforms `bins` in place. They start in bit-reversed order.
static void fft(const struct mel *layer, struct complex *bins) {
    long size = layer->n_fft;
    for (long half = 1, turn = size / 2; half < size; half *= 2, turn /= 2)
        for (long start = 0; start < size; start += 2 * half)
            for (long k = 0; k < half; k++) {
                float re = layer->roots[2 * k * turn], im = layer->roots[2 * k * turn + 1];
                struct complex even = bins[start + k], odd = bins[start + half + k];
                struct complex turned = {odd.re * re - odd.im * im, odd.re * im + odd.im * re};
                bins[start + k] = (struct complex){even.re + turned.re, even.im + turned.im};
                bins[start + half + k] = (struct complex){even.re - turned.re, even.im - turned.im};
            }
}

// Computes `count` frames, at most LANES, from frame `first` on. The clip has zeros before it and after `length`.
static void compute_frames(const struct mel *layer, const float *clip, long length, long first, long count, float *out,
                           struct scratch s) {
    long start = first * layer->hop - layer->n_fft / 2, bin_count = layer->n_fft / 2 + 1;
    float preemphasis = layer->preemphasis;
    memset(s.samples, 0, span_of(layer) * sizeof(float));
    if (start <= 0 && length > 0) s.samples[-start] = clip[0];
    for (long n = most(start, 1); n < least(start + span_of(layer), length); n++)
        s.samples[n - start] = clip[n] - preemphasis * clip[n - 1];
    for (long n = 0; n < layer->n_fft; n++) {
        floats x = {0};
        for (int i = 0; i < LANES; i++) x[i] = s.samples[i * layer->hop + n];
        s.bins[layer->reversed[n]] = (struct complex){x * layer->window[n], all(0)};
    }
    fft(layer, s.bins);
    for (long mel = 0; mel < layer->mels; mel++) {
        floats sum = all(0);
        for (long k = layer->bands[2 * mel]; k < layer->bands[2 * mel + 1]; k++)
            sum += (s.bins[k].re * s.bins[k].re + s.bins[k].im * s.bins[k].im) * layer->filters[mel * bin_count + k];
        for (long i = 0; i < count; i++) out[i * layer->mels + mel] = sum[i];
    }
}

// audio is [batch, size], of which `lengths` are each clip's own, and out is [batch, frames, mels].
EXPORT long mel_spectrum(const struct mel *layer, const float *audio, const int64_t *lengths, float *out, long batch,
                         long size, long frames) {
    struct arena one = {0};
    take_scratch(&one, layer);
    char *memory = aligned_alloc(64, omp_get_max_threads() * one.used);
    if (!memory) return -1;
#pragma omp parallel for collapse(2)
    for (long n = 0; n < batch; n++)
        for (long first = 0; first < frames; first += LANES) {
            struct scratch s = take_scratch(&(struct arena){memory, omp_get_thread_num() * one.used}, layer);
            compute_frames(layer, audio + n * size, least(lengths[n], size), first, least(LANES, frames - first),
                           out + (n * frames + first) * layer->mels, s);
        }
    free(memory);
    return 0;
}
