// Computes the small operations of a transducer's decoding step, which would take dozens of PyTorch operators.
#include <math.h>
#include <stdbool.h>

#include "vectors.h"

INLINE floats hyperbolic_tangent(floats x) { return 2 * sigmoid(2 * x) - 1; }

// gates is [batch, 4, size]; cell and both outputs are [batch, size].
EXPORT long lstm_cell(const float *gates, const float *cell, float *hidden, float *new_cell, long batch, long size) {
    for (long row = 0; row < batch; row++)
        for (long k = 0; k < size; k += LANES) {
            const float *gate = gates + 4 * row * size + k;
            long at = row * size + k, left = size - k;
            floats kept = sigmoid(load(gate + size, left)) * load(cell + at, left);
            floats sum = kept + sigmoid(load(gate, left)) * hyperbolic_tangent(load(gate + 2 * size, left));
            store(new_cell + at, left, sum);
            store(hidden + at, left, sigmoid(load(gate + 3 * size, left)) * hyperbolic_tangent(sum));
        }
    return 0;
}

INLINE floats swayed(const float *scores, const float *bonus, const float *bias, long k, long count) {
    floats x = load_or(scores + k, count - k, -INFINITY);
    if (bonus) x += load(bonus + k, count - k);
    return bias ? x + load(bias + k, count - k) : x;
}

// Returns the first argmax of scores + bonus + bias. `bonus` and `bias` may be NULL.
static long argmax(const float *scores, const float *bonus, const float *bias, long count) {
    floats peak = all(-INFINITY);
    ints starts = {0};
    for (long k = 0; k < count; k += LANES) {
        floats x = swayed(scores, bonus, bias, k, count);
        ints higher = x > peak;
        peak = larger(x, peak), starts = (higher & (int32_t)k) | (~higher & starts);
    }
    long first = count - 1;
    float top = highest(peak);
    for (int i = 0; i < LANES; i++)
        if (peak[i] == top) first = least(first, starts[i] + i);
    return first;
}

// logits is [batch, frames, outputs], bonus and bias are [batch, labels], and the rest [batch, frames].
EXPORT long best_label(const float *logits, const float *bonus, const float *bias, int64_t *label, float *logprob,
                       int64_t *duration, long batch, long frames, long outputs, long labels) {
#pragma omp parallel for
    for (long n = 0; n < batch * frames; n++) {
        const float *scores = logits + n * outputs, *own_bonus = bonus ? bonus + n / frames * labels : NULL;
        const float *own_bias = bias ? bias + n / frames * labels : NULL;
        long best = argmax(scores, NULL, NULL, labels);
        float top = scores[best];
        if (bonus) best = argmax(scores, own_bonus, NULL, labels);
        if (bias && own_bias[best] != -INFINITY) best = argmax(scores, own_bonus, own_bias, labels);
        floats sum = all(0);
        for (long k = 0; k < labels; k += LANES) sum += exponential(load_or(scores + k, labels - k, -INFINITY) - top);
        label[n] = best, logprob[n] = scores[best] - top - logf(total(sum));
        duration[n] = outputs > labels ? argmax(scores + labels, NULL, NULL, outputs - labels) : 0;
    }
    return 0;
}

// `Advance` describes the arguments and the tables. out is [6, batch]: the new time, symbols and token, then the
// label at which the step stopped, its offset and its duration.
EXPORT long advance(const int64_t *labels, const float *logprobs, const int64_t *durations, const int64_t *time,
                    const int64_t *symbols, const int64_t *token, const int64_t *lengths, const int64_t *kinds,
                    const int64_t *skips, const int64_t *moves, int64_t *out, bool *emitted, float *logprob, long batch,
                    long window, long widest, long kind_count, long duration_count) {
    long rules = kind_count * duration_count;
    for (long row = 0; row < batch; row++) {
        long offset = 0, hop = 0, at, rule;
        do {
            offset += hop, at = row * window + offset;
            rule = kinds[labels[at]] * duration_count + durations[at];
        } while ((hop = skips[(window - 1 - offset) * rules + rule]));
        const int64_t *move = moves + ((symbols[row] * widest + offset) * rules + rule) * 2;
        emitted[row] = kinds[labels[at]] == 0, logprob[row] = logprobs[at];
        int64_t found[] = {least(time[row] + move[0], lengths[row]), move[1], emitted[row] ? labels[at] : token[row],
                           labels[at], offset, durations[at]};
        for (int i = 0; i < 6; i++) out[i * batch + row] = found[i];
    }
    return 0;
}
