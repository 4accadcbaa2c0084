// Runs many steps of a transducer's greedy search in INT8, with one team of threads.
//
// A step scores one frame of each clip that has not ended. The prediction network runs only for clips with a new token.
#include <omp.h>

#include "kernels.h"

// `SearchParts` describes these.
struct transducer {
    const float *embedding;  // [tokens, embedding_size]
    long embedding_size, layers, hidden_size, labels;
    const struct linear *const *gates;  // one for each layer
    const struct linear *project, *joint;
    const struct rules *rules;
};

// A batch's search, as `_Loop` in the decoder describes it.
struct search {
    long clips, max_frames, steps;
    const float *frames;  // [clips, max_frames, joint inputs]
    const int64_t *lengths;
    const float *bias;  // [clips, labels], or NULL
    int64_t *time, *symbols, *token;  // [clips]
    float *state;  // [layers, hidden or cell, clips, hidden_size], before the last token
    int64_t *record;  // [steps, time or label or offset or duration, clips]
    float *logprobs;  // [steps, clips]
};

struct scratch {
    struct operand quantized;  // the next product's input
    float *products;  // [clips, the most outputs of any product]
    float *next_state;  // like `state`, but after the last token
    float *predictions;  // [clips, joint inputs]
    float *rows;  // [threads, row_size]
    long row_size;
    bool *is_predicted;  // [clips]: whether `next_state` and `predictions` are up to date
    long *clips;  // [threads, clips]: each thread's copy of the list of clips that the team is working on
    struct share *shares;  // [threads]
};

static struct scratch take_scratch(struct arena *arena, const struct transducer *model, long clips) {
    long threads = omp_get_max_threads(), hidden = model->hidden_size, joint = model->joint->inputs;
    long inputs = most(most(model->embedding_size, hidden) + hidden, joint);
    return (struct scratch){
        .quantized = take_operand(arena, clips, inputs),
        .products = take(arena, clips * most(most(4 * hidden, joint), model->joint->outputs) * sizeof(float)),
        .next_state = take(arena, model->layers * 2 * clips * hidden * sizeof(float)),
        .predictions = take(arena, clips * joint * sizeof(float)),
        .rows = take(arena, threads * inputs * sizeof(float)),
        .row_size = inputs,
        .is_predicted = take(arena, clips * sizeof(bool)),
        .clips = take(arena, threads * clips * sizeof(long)),
        .shares = take(arena, threads * sizeof(struct share)),
    };
}

enum state_part { HIDDEN, CELL };

INLINE long state_at(const struct transducer *model, const struct search *search, long layer, enum state_part part,
                     long clip) {
    return ((layer * 2 + part) * search->clips + clip) * model->hidden_size;
}

// Quantises the input of an LSTM layer for one clip: x, followed by the layer's hidden state.
static void prepare_gates(const struct transducer *model, const struct search *search, const struct scratch *s,
                          long layer, const float *x, long clip, long row) {
    float *input = s->rows + omp_get_thread_num() * s->row_size;
    long hidden = model->hidden_size, size = model->gates[layer]->inputs - hidden;
    memcpy(input, x, size * sizeof(float));
    memcpy(input + size, search->state + state_at(model, search, layer, HIDDEN, clip), hidden * sizeof(float));
    quantize_row(model->gates[layer], input, s->quantized, row);
}

// Runs the prediction network on the last token of each of these clips.
static void predict(const struct transducer *model, const struct search *search, const struct scratch *s,
                    const long *clips, long count) {
    long hidden = model->hidden_size, joint = model->joint->inputs;
#pragma omp for
    for (long row = 0; row < count; row++) {
        const float *embedded = model->embedding + search->token[clips[row]] * model->embedding_size;
        prepare_gates(model, search, s, 0, embedded, clips[row], row);
    }
    for (long layer = 0; layer < model->layers; layer++) {
        team_product(model->gates[layer], s->quantized, count, s->products, NULL, s->shares);
#pragma omp for
        for (long row = 0; row < count; row++) {
            long cell_at = state_at(model, search, layer, CELL, clips[row]);
            float *out = s->next_state + state_at(model, search, layer, HIDDEN, clips[row]);
            lstm_row(s->products + row * 4 * hidden, search->state + cell_at, hidden, out, s->next_state + cell_at);
            if (layer + 1 < model->layers) prepare_gates(model, search, s, layer + 1, out, clips[row], row);
            else quantize_row(model->project, out, s->quantized, row);
        }
    }
    team_product(model->project, s->quantized, count, s->products, NULL, s->shares);
#pragma omp for
    for (long row = 0; row < count; row++) {
        memcpy(s->predictions + clips[row] * joint, s->products + row * joint, joint * sizeof(float));
        s->is_predicted[clips[row]] = true;
    }
}

// Leaves in `products` the logits for the present frame of each of these clips.
static void join(const struct transducer *model, const struct search *search, const struct scratch *s,
                 const long *clips, long count) {
    long size = model->joint->inputs;
    float *input = s->rows + omp_get_thread_num() * s->row_size;
#pragma omp for
    for (long row = 0; row < count; row++) {
        const float *frame = search->frames + (clips[row] * search->max_frames + search->time[clips[row]]) * size;
        const float *prediction = s->predictions + clips[row] * size;
        for (long k = 0; k < size; k += LANES)
            store(input + k, size - k, activate(load(frame + k, size - k) + load(prediction + k, size - k), RELU));
        quantize_row(model->joint, input, s->quantized, row);
    }
    team_product(model->joint, s->quantized, count, s->products, NULL, s->shares);
}

// Chooses a clip's label from its logits, records it, and moves the clip on.
static void advance_clip(const struct transducer *model, const struct search *search, const struct scratch *s,
                         const float *logits, long clip, long step) {
    const float *bias = search->bias ? search->bias + clip * model->labels : NULL;
    struct choice best = choose_label(logits, model->joint->outputs, model->labels, NULL, bias);
    int64_t lines[] = {search->time[clip], best.label, 0, best.duration};
    for (int line = 0; line < 4; line++) search->record[(4 * step + line) * search->clips + clip] = lines[line];
    search->logprobs[step * search->clips + clip] = best.logprob;

    struct move move = find_move(model->rules, search->symbols[clip], 0, best.label, best.duration);
    search->time[clip] = least(search->time[clip] + move.frames, search->lengths[clip]);
    search->symbols[clip] = move.symbols;
    if (model->rules->kinds[best.label] != 0) return;  // a blank
    search->token[clip] = best.label;
    s->is_predicted[clip] = false;
    for (long layer = 0; layer < model->layers; layer++)
        for (enum state_part part = HIDDEN; part <= CELL; part++) {
            long at = state_at(model, search, layer, part, clip);
            memcpy(search->state + at, s->next_state + at, model->hidden_size * sizeof(float));
        }
}

// Lists the clips that have not ended, without those that `skipped` marks, if it is given. Returns their number.
static long list_clips(const struct search *search, const bool *skipped, long *clips) {
    long count = 0;
    for (long clip = 0; clip < search->clips; clip++)
        if (search->time[clip] < search->lengths[clip] && !(skipped && skipped[clip])) clips[count++] = clip;
    return count;
}

// Takes up to `steps` steps. It writes nothing for a clip that has ended.
EXPORT long greedy_search(const struct transducer *model, const struct search *search) {
    struct arena arena = {0};
    take_scratch(&arena, model, search->clips);
    if (!allocate(&arena)) return -1;
    struct scratch s = take_scratch(&arena, model, search->clips);
    memset(s.is_predicted, false, search->clips * sizeof(bool));
    memset(s.shares, 0, omp_get_max_threads() * sizeof(struct share));
#pragma omp parallel
    for (long step = 0; step < search->steps; step++) {
        long *clips = s.clips + omp_get_thread_num() * search->clips, count = list_clips(search, s.is_predicted, clips);
        if (count) predict(model, search, &s, clips, count);
        if (!(count = list_clips(search, NULL, clips))) break;
        join(model, search, &s, clips, count);
#pragma omp for
        for (long row = 0; row < count; row++)
            advance_clip(model, search, &s, s.products + row * model->joint->outputs, clips[row], step);
    }
    free(arena.memory);
    return 0;
}
