// Computes the small operations of a transducer's decoding step, which would take dozens of PyTorch operators.
#include <math.h>

#include "kernels.h"

INLINE floats hyperbolic_tangent(floats x) { return 2 * sigmoid(2 * x) - 1; }

void lstm_row(const float *gates, const float *cell, long size, float *hidden, float *new_cell) {
    for (long k = 0; k < size; k += LANES) {
        const float *gate = gates + k;
        long left = size - k;
        floats kept = sigmoid(load(gate + size, left)) * load(cell + k, left);
        floats sum = kept + sigmoid(load(gate, left)) * hyperbolic_tangent(load(gate + 2 * size, left));
        store(new_cell + k, left, sum);
        store(hidden + k, left, sigmoid(load(gate + 3 * size, left)) * hyperbolic_tangent(sum));
    }
}

// gates is [batch, 4, size]; cell and both outputs are [batch, size].
EXPORT long lstm_cell(const float *gates, const float *cell, float *hidden, float *new_cell, long batch, long size) {
    for (long at = 0; at < batch * size; at += size) lstm_row(gates + 4 * at, cell + at, size, hidden + at, new_cell + at);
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

struct choice choose_label(const float *logits, long outputs, long labels, const float *bonus, const float *bias) {
    long best = argmax(logits, NULL, NULL, labels);
    float top = logits[best];
    if (bonus) best = argmax(logits, bonus, NULL, labels);
    if (bias && bias[best] != -INFINITY) best = argmax(logits, bonus, bias, labels);
    floats sum = all(0);
    for (long k = 0; k < labels; k += LANES) sum += exponential(load_or(logits + k, labels - k, -INFINITY) - top);
    long duration = outputs > labels ? argmax(logits + labels, NULL, NULL, outputs - labels) : 0;
    return (struct choice){best, duration, logits[best] - top - logf(total(sum))};
}

// logits is [batch, frames, outputs], bonus and bias are [batch, labels], and the rest [batch, frames].
EXPORT long best_label(const float *logits, const float *bonus, const float *bias, int64_t *label, float *logprob,
                       int64_t *duration, long batch, long frames, long outputs, long labels) {
#pragma omp parallel for
    for (long n = 0; n < batch * frames; n++) {
        long row = n / frames * labels;
        struct choice best =
            choose_label(logits + n * outputs, outputs, labels, bonus ? bonus + row : NULL, bias ? bias + row : NULL);
        label[n] = best.label, logprob[n] = best.logprob, duration[n] = best.duration;
    }
    return 0;
}

// Returns an index into a table of [lines, kind, duration].
INLINE long rule_at(const struct rules *rules, long line, long label, long duration) {
    return (line * rules->kind_count + rules->kinds[label]) * rules->duration_count + duration;
}

struct move find_move(const struct rules *rules, long symbols, long offset, long label, long duration) {
    const int64_t *move = rules->moves + 2 * rule_at(rules, symbols * rules->max_window + offset, label, duration);
    return (struct move){move[0], move[1]};
}

// `Advance` describes the arguments. out is [6, batch]: the new time, symbols and token, then the label at which the
// step stopped, its offset and its duration.
EXPORT long advance(const struct rules *rules, const int64_t *labels, const float *logprobs, const int64_t *durations,
                    const int64_t *time, const int64_t *symbols, const int64_t *token, const int64_t *lengths,
                    int64_t *out, bool *emitted, float *logprob, long batch, long window) {
    for (long row = 0; row < batch; row++) {
        long offset = 0, hop = 0, at;
        do {
            offset += hop, at = row * window + offset;
        } while ((hop = rules->skips[rule_at(rules, window - 1 - offset, labels[at], durations[at])]));
        struct move move = find_move(rules, symbols[row], offset, labels[at], durations[at]);
        emitted[row] = rules->kinds[labels[at]] == 0, logprob[row] = logprobs[at];
        int64_t found[] = {least(time[row] + move.frames, lengths[row]), move.symbols,
                           emitted[row] ? labels[at] : token[row], labels[at], offset, durations[at]};
        for (int i = 0; i < 6; i++) out[i * batch + row] = found[i];
    }
    return 0;
}
