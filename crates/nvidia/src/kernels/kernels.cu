// Our own kernels, which fill inputs and check outputs without any library.
//
// Each takes one struct of 64-bit fields, mirrored in jobs.rs, and is a loop over independent items.
// That keeps the file valid C as well, so the stand-in driver runs this very code on the CPU.
// After a change, run scripts/build-ptx.py.

#include "prelude.cu"

enum { F64, F32, F16, BF16, FP8, I8, I32 };
enum { LSTM, GRU, TANH };
enum { IDENTITY, RELU, GELU };
enum { EXPONENTIATE, NORMALIZE, SUM_ROWS, DIFFERENTIATE };

typedef struct { char *at; i64 type, size; } Tensor;

// Starts as zeros. `first` holds the complement of the least wrong index.
typedef struct { u64 wrong, first, digest, worst_error, largest; } Tally;

FUNCTION u64 bits_at(Tensor t, i64 i) {
    return t.size == 8 ? ((u64 *)t.at)[i] : t.size == 4 ? ((u32 *)t.at)[i] : ((unsigned short *)t.at)[i];
}

// Outputs are never 8 bits wide.
FUNCTION double load(Tensor t, i64 i) {
    u64 bits = bits_at(t, i);
    if (t.type == F64) return __longlong_as_double(bits);
    if (t.type == I32) return (int)bits;
    if (t.type == F32) return __uint_as_float(bits);
    if (t.type == BF16) return __uint_as_float(bits << 16);
    if ((bits & 0x7c00) == 0x7c00) return __uint_as_float(0x7fc00000);
    return __uint_as_float((bits & 0x8000) << 16 | (bits & 0x7fff) << 13) * 0x1p112f;
}

// The type must hold the value exactly. Scaling moves it into the narrow type's exponent range.
FUNCTION void store(Tensor t, i64 i, double value) {
    float single = value;
    u32 negative = single < 0, size = __float_as_uint(fabsf(single) * (t.type == F16 ? 0x1p-112f : 0x1p-120f));
    if (t.type == F64) ((double *)t.at)[i] = value;
    else if (t.type == F32) ((float *)t.at)[i] = single;
    else if (t.type == I32) ((int *)t.at)[i] = single;
    else if (t.type == BF16) ((unsigned short *)t.at)[i] = __float_as_uint(single) >> 16;
    else if (t.type == F16) ((unsigned short *)t.at)[i] = negative << 15 | size >> 13;
    else t.at[i] = t.type == FP8 ? negative << 7 | size >> 20 : (int)single;
}

FUNCTION void count_wrong(Tally *tally, u64 wrong, u64 first) {
    if (!wrong) return;
    atomicAdd(&tally->wrong, wrong);
    atomicMax(&tally->first, ~first);
}

// Positive doubles order as their bits do.
FUNCTION void raise(u64 *peak, double value) {
    u64 bits = __double_as_longlong(value);
    if (bits > *peak) atomicMax(peak, bits);
}

// ---- Filling ----

typedef struct { u64 seed, magnitudes, gaps, depth_stride, period, depth, dense_ends, pinned_every; double unit, centre, pinned; } Pattern;

// Must match `Pattern::value`.
FUNCTION double value_at(const Pattern *pattern, u64 i) {
    if (pattern->pinned_every && i % pattern->pinned_every == 0) return pattern->pinned;
    u64 random = hash(pattern->seed, i), gaps = pattern->gaps;
    if (gaps && pattern->dense_ends) {
        u64 along = i / pattern->depth_stride % pattern->period;
        if (along < pattern->dense_ends || along + pattern->dense_ends >= pattern->depth) gaps = 0;
    }
    double size = pattern->magnitudes ? random >> 1 & pattern->magnitudes : !(random >> 1 & gaps);
    return pattern->centre + (random & 1 ? -size : size) * pattern->unit;
}

struct fill_job { Tensor to; i64 count; Pattern pattern; };
KERNEL(fill) {
    EACH(i, job.count) store(job.to, i, value_at(&job.pattern, i));
}

// Writes random words, or with a tally checks them.
struct stamp_job { u64 *words; i64 count; u64 seed; Tally *tally; };
KERNEL(stamp) {
    u64 wrong = 0, first = 0;
    EACH(i, job.count) {
        if (!job.tally) job.words[i] = hash(job.seed, i);
        else if (job.words[i] != hash(job.seed, i) && !wrong++) first = i;
    }
    count_wrong(job.tally, wrong, first);
}

// Writes the sum of `terms` runs of a pattern, `stride` apart, or with a tally checks it.
struct sums_job { Tensor of; i64 count; u64 first, stride, terms; Pattern pattern; Tally *tally; };
KERNEL(sums) {
    u64 wrong = 0, first = 0;
    EACH(i, job.count) {
        double sum = 0;
        for (u64 term = 0; term < job.terms; term++) sum += value_at(&job.pattern, job.first + term * job.stride + i);
        if (!job.tally) store(job.of, i, sum);
        else if (load(job.of, i) != sum && !wrong++) first = i;
    }
    count_wrong(job.tally, wrong, first);
}

// The least work that leaves a trace.
struct tick_job { u64 *counter; };
KERNEL(tick) {
    EACH(i, 1) atomicAdd(job.counter, 1ull);
}

// Adds to a digest that does not depend on the order of threads, and counts what is not finite.
struct digest_job { Tensor of; i64 count; Tally *tally; };
KERNEL(digest) {
    u64 sum = 0, wrong = 0, first = 0;
    EACH(i, job.count) {
        sum += hash(hash(0, i), bits_at(job.of, i));
        if (!(fabs(load(job.of, i)) < 1e300) && !wrong++) first = i;
    }
    atomicAdd(&job.tally->digest, sum);
    count_wrong(job.tally, wrong, first);
}

struct spin_job { u64 nanoseconds; };
KERNEL(spin) {
    for (u64 start = nanoseconds(); nanoseconds() - start < job.nanoseconds;) {}
}

// ---- The exact reference for GEMMs and convolutions; see contraction.rs ----

// Thirty-two values from {-1, 0, 1}, consecutive in depth.
typedef struct __attribute__((aligned(8))) { u32 nonzero, negative; } Trits;

typedef struct { i64 rows, extent[3], group_stride, row_stride, depth_stride, stride[3]; } Side;

FUNCTION i64 places(const Side *side) { return side->extent[0] * side->extent[1] * side->extent[2]; }

// Takes the lowest digit off a mixed-radix number.
FUNCTION i64 digit(i64 *number, i64 radix) {
    if (radix == 1) return 0;
    i64 rest = (u64)*number / (u64)radix, lowest = *number - rest * radix;
    *number = rest;
    return lowest;
}

// Packs an operand as [group][word][row][place]. In every type the top byte of our inputs has their sign.
struct pack_job { Tensor from; Side side; i64 groups, depth; Trits *to; };
KERNEL(pack) {
    i64 words = (job.depth + 31) / 32;
    EACH(i, job.groups * words * job.side.rows * places(&job.side)) {
        i64 rest = i, at = 0;
        for (int axis = 2; axis >= 0; axis--) at += digit(&rest, job.side.extent[axis]) * job.side.stride[axis];
        at += digit(&rest, job.side.rows) * job.side.row_stride;
        i64 start = digit(&rest, words) * 32;
        at += rest * job.side.group_stride + start * job.side.depth_stride;
        Trits trits = {0, 0};
        for (int bit = 0; bit < 32 && start + bit < job.depth; bit++) {
            signed char top = job.from.at[(at + bit * job.side.depth_stride + 1) * job.from.size - 1];
            trits.nonzero |= (u32)(top != 0) << bit;
            trits.negative |= (u32)(top < 0) << bit;
        }
        job.to[i] = trits;
    }
}

typedef struct { i64 place_step, tap_step, offset, divisor; } Window;

// The place in A that an output place and a tap meet, or -1.
FUNCTION i64 meet(Window window, i64 place, i64 tap, i64 extent) {
    i64 at = place * window.place_step + tap * window.tap_step + window.offset;
    if (at < 0 || digit(&at, window.divisor)) return -1;
    return at < extent ? at : -1;
}

// What a GEMM does with its sums. Must match `Finish::apply`.
typedef struct { Pattern a_scale, b_scale, old, bias; i64 scale_stride, activation, is_plain; double tolerance; } Finish;

FUNCTION double sigmoid(double x) { return 1 / (1 + exp(-x)); }

FUNCTION double activate(i64 activation, double x) {
    if (activation == RELU) return x > 0 ? x : 0;
    return activation == GELU ? x * sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x)) : x;
}

// `out.depth_stride` steps through the rows of B.
//
// Without `sums`, each item works out one output and checks it. Where outputs are too few to fill
// the GPU, a first launch without a tally adds shares of each into `sums`, and a second checks.
struct contract_job {
    const Trits *a_trits, *b_trits;
    Side a, b, out;
    Window window[3];
    i64 groups, depth, tap_shares, word_shares;
    u64 *sums;
    Tensor output;
    double rounding;
    Finish finish;
    Tally *tally;
};
KERNEL(contract) {
    i64 words = (job.depth + 31) / 32, share_words = (words + job.word_shares - 1) / job.word_shares;
    i64 a_word = job.a.rows * places(&job.a), b_word = job.b.rows * places(&job.b);
    i64 outputs = job.groups * job.a.rows * job.b.rows * places(&job.out);
    u64 wrong = 0, first = 0;
    double worst = 0;
    EACH(i, outputs * job.tap_shares * job.word_shares) {
        i64 rest = i, place[3], at = 0, sum = 0;
        for (int axis = 2; axis >= 0; axis--) {
            place[axis] = digit(&rest, job.out.extent[axis]);
            at += place[axis] * job.out.stride[axis];
        }
        i64 a_row = digit(&rest, job.a.rows), b_row = digit(&rest, job.b.rows), group = digit(&rest, job.groups);
        i64 first_line = digit(&rest, job.tap_shares), first_word = rest * share_words;
        int word_count = words - first_word < share_words ? words - first_word : share_words;
        const Trits *a = job.a_trits + (group * words + first_word) * a_word + a_row * places(&job.a);
        const Trits *b = job.b_trits + (group * words + first_word) * b_word + b_row * places(&job.b);
        i64 lines = job.sums && job.tally ? 0 : job.b.extent[0] * job.b.extent[1];
        for (i64 line = first_line; line < lines; line += job.tap_shares) {
            i64 plane = line, row = digit(&plane, job.b.extent[1]);
            i64 z = meet(job.window[0], place[0], plane, job.a.extent[0]);
            i64 y = meet(job.window[1], place[1], row, job.a.extent[1]);
            if (z < 0 || y < 0) continue;
            const Trits *a_line = a + (z * job.a.extent[1] + y) * job.a.extent[2], *b_line = b + line * job.b.extent[2];
            for (i64 tap = 0; tap < job.b.extent[2]; tap++) {
                i64 x = meet(job.window[2], place[2], tap, job.a.extent[2]);
                if (x < 0) continue;
                const Trits *left = a_line + x, *right = b_line + tap;
                int part = 0;
                for (int word = 0; word < word_count; word++, left += a_word, right += b_word) {
                    Trits l = *left, r = *right;
                    u32 both = l.nonzero & r.nonzero;
                    part += __popc(both) - 2 * __popc(both & (l.negative ^ r.negative));
                }
                sum += part;
            }
        }
        if (!job.tally) {
            atomicAdd(&job.sums[i % outputs], (u64)sum);
            continue;
        }
        if (job.sums) sum = job.sums[i];
        at += group * job.out.group_stride + a_row * job.out.row_stride + b_row * job.out.depth_stride;
        double expected = sum, allowed = job.finish.tolerance;
        if (!job.finish.is_plain) {
            const Finish *finish = &job.finish;
            double scale = value_at(&finish->a_scale, a_row * finish->scale_stride) * value_at(&finish->b_scale, b_row * finish->scale_stride);
            expected = activate(finish->activation, scale * sum + value_at(&finish->old, at) + value_at(&finish->bias, a_row));
        }
        double error = fabs(load(job.output, at) - expected);
        if (!(error < allowed || error <= fabs(expected) * job.rounding) && !wrong++) first = i;
        if (error > worst * allowed) worst = fmax(worst, error / fmax(allowed, fabs(expected) * job.rounding));
    }
    if (!job.tally) return;
    count_wrong(job.tally, wrong, first);
    raise(&job.tally->worst_error, worst);
}

// ---- The f64 references for recurrent networks and attention ----

typedef struct { double *at; i64 row_stride, column_stride; } Matrix;

// out += a * b, with each element of b squared if `squares`.
struct multiply_job { Matrix a, b, out; i64 rows, columns, depth, squares; };
KERNEL(multiply) {
    EACH(i, job.rows * job.columns) {
        i64 row = i, column = digit(&row, job.columns);
        const double *a = job.a.at + row * job.a.row_stride, *b = job.b.at + column * job.b.column_stride;
        double sum = 0;
        for (i64 d = 0; d < job.depth; d++, a += job.a.column_stride, b += job.b.row_stride) sum += *a * (job.squares ? *b * *b : *b);
        job.out.at[row * job.out.row_stride + column * job.out.column_stride] += sum;
    }
}

FUNCTION double squash(double x) { return 2 * sigmoid(2 * x) - 1; }

// One time step of one direction of one layer. `from_x` and `from_h` are the input and the old
// state times their weights, plus bias, as [batch][gate][unit].
//
// Forward (no `dh`), it writes the new state, and `y`. Backward, `y` is the output's gradient, and
// `dh` and `dc` are those of the new state. They become those of the old state, short of what flows
// through the state's weights, and `from_x` and `from_h` become their own gradients.
struct step_job { i64 cell, batch, hidden; double *from_x, *from_h, *old_h, *old_c, *new_h, *new_c; Matrix y; double *dh, *dc; };
KERNEL(step) {
    i64 n = job.hidden, gates = job.cell == LSTM ? 4 : job.cell == GRU ? 3 : 1;
    EACH(i, job.batch * n) {
        i64 row = i, unit = digit(&row, n);
        double *x = job.from_x + row * gates * n + unit, *h = job.from_h + row * gates * n + unit;
        double *y = job.y.at + row * job.y.row_stride + unit;
        double dh = job.dh ? job.dh[i] + *y : 0, out, carried = 0;
        if (job.cell == LSTM) {
            double in = sigmoid(x[0] + h[0]), keep = sigmoid(x[n] + h[n]);
            double news = squash(x[2 * n] + h[2 * n]), show = sigmoid(x[3 * n] + h[3 * n]);
            double c = job.new_c[i] = keep * job.old_c[i] + in * news, shown = squash(c);
            out = show * shown;
            if (job.dh) {
                double dc = job.dc[i] + dh * show * (1 - shown * shown);
                x[0] = h[0] = dc * news * in * (1 - in);
                x[n] = h[n] = dc * job.old_c[i] * keep * (1 - keep);
                x[2 * n] = h[2 * n] = dc * in * (1 - news * news);
                x[3 * n] = h[3 * n] = dh * shown * show * (1 - show);
                job.dc[i] = dc * keep;
            }
        } else if (job.cell == GRU) {
            double reset = sigmoid(x[0] + h[0]), keep = sigmoid(x[n] + h[n]);
            double news = squash(x[2 * n] + reset * h[2 * n]);
            out = (1 - keep) * news + keep * job.old_h[i];
            if (job.dh) {
                double dnews = dh * (1 - keep) * (1 - news * news);
                x[0] = h[0] = dnews * h[2 * n] * reset * (1 - reset);
                x[n] = h[n] = dh * (job.old_h[i] - news) * keep * (1 - keep);
                x[2 * n] = dnews;
                h[2 * n] = dnews * reset;
                carried = dh * keep;
            }
        } else {
            out = squash(x[0] + h[0]);
            if (job.dh) x[0] = h[0] = dh * (1 - out * out);
        }
        if (job.dh) job.dh[i] = carried;
        else job.new_h[i] = *y = out;
    }
}

// Counts the values that are further than `allowed` from the reference.
struct compare_job { Tensor output; const double *expected; i64 count; double allowed; Tally *tally; };
KERNEL(compare) {
    u64 wrong = 0, first = 0;
    double worst = 0, largest = 0;
    EACH(i, job.count) {
        double error = fabs(load(job.output, i) - job.expected[i]);
        if (!(error <= job.allowed) && !wrong++) first = i;
        if (error > worst) worst = error;
        if (fabs(job.expected[i]) > largest) largest = fabs(job.expected[i]);
    }
    count_wrong(job.tally, wrong, first);
    raise(&job.tally->worst_error, worst);
    raise(&job.tally->largest, largest);
}

// The steps of attention's reference between its products, on a block of rows; see oracle/attention.
// `noise` is the variance that rounding gives each value, in units of the type's rounding error.
struct softmax_job {
    i64 stage, rows, first_row, q, kv, v_dim, q_length, kv_length, is_causal, window;
    double scale, smallest_normal;
    double *weights, *noise, *gradient, *bias, *sums, *deltas, *delta_noise, *o, *o_noise, *d_o;
};
KERNEL(softmax) {
    double least_noise = job.smallest_normal * job.smallest_normal;
    if (job.stage == SUM_ROWS) {
        EACH(row, job.rows) {
            double delta = 0, noise = 0;
            for (i64 at = row * job.v_dim; at < (row + 1) * job.v_dim; at++) {
                delta += job.d_o[at] * job.o[at];
                noise += job.d_o[at] * job.d_o[at] * (job.o[at] * job.o[at] + job.o_noise[at]);
            }
            job.deltas[row] = delta;
            job.delta_noise[row] = noise;
        }
        return;
    }
    EACH(i, job.rows * job.kv) {
        i64 row = i, key = digit(&row, job.kv);
        double weight = job.weights[i];
        if (job.stage == EXPONENTIATE) {
            i64 query = (job.first_row + row) % job.q;
            int is_hidden = query >= job.q_length || key >= job.kv_length || (job.is_causal && key > query) ||
                            (job.window && key + job.window <= query);
            job.weights[i] = is_hidden ? 0 : exp(weight * job.scale + (job.bias ? job.bias[query * job.kv + key] : 0));
        } else if (weight == 0) {
            job.noise[i] = 0;
            if (job.stage == DIFFERENTIATE) job.gradient[i] = 0;
        } else if (job.stage == NORMALIZE) {
            job.weights[i] = weight /= job.sums[row];
            job.noise[i] = weight * weight + least_noise;
        } else {
            double gradient = job.gradient[i] = job.scale * weight * (job.gradient[i] - job.deltas[row]);
            // A row's error in delta is common to its keys, so it is weighed by the weight and not by its square.
            job.noise[i] = gradient * gradient + job.scale * job.scale * weight * job.delta_noise[row] + least_noise;
        }
    }
}

// A tensor of batch, heads, sequence and dimension, which repeats a dense f64 one of fewer batches and heads.
typedef struct { i64 extent[4], stride[4], distinct[2]; } Tiling;

FUNCTION i64 elements(const Tiling *tiling) { return tiling->extent[0] * tiling->extent[1] * tiling->extent[2] * tiling->extent[3]; }

// Gives element i's offset in the tensor, and in `source` that in the f64 one.
FUNCTION i64 locate(const Tiling *tiling, i64 i, i64 *source, i64 *batch, i64 *row) {
    i64 column = digit(&i, tiling->extent[3]);
    *row = digit(&i, tiling->extent[2]);
    i64 head = digit(&i, tiling->extent[1]);
    *batch = i;
    i64 matrix = (i64)((u32)i % (u32)tiling->distinct[0]) * tiling->distinct[1] + (u32)head % (u32)tiling->distinct[1];
    *source = (matrix * tiling->extent[2] + *row) * tiling->extent[3] + column;
    return i * tiling->stride[0] + head * tiling->stride[1] + *row * tiling->stride[2] + column * tiling->stride[3];
}

struct tile_job { Tensor to; Tiling tiling; const double *from; };
KERNEL(tile) {
    EACH(i, elements(&job.tiling)) {
        i64 source, batch, row, at = locate(&job.tiling, i, &source, &batch, &row);
        store(job.to, at, job.from[source]);
    }
}

// Must match `Expected::allowed`. Rows past a sequence's length need only be finite.
// The tally's worst error is a share of what is allowed.
struct compare_tiled_job {
    Tensor output;
    Tiling tiling;
    const double *values, *noise;
    const int *lengths;
    double per_value, per_deviation, least;
    Tally *tally;
};
KERNEL(compare_tiled) {
    u64 wrong = 0, first = 0;
    double worst = 0;
    EACH(i, elements(&job.tiling)) {
        i64 source, batch, row, at = locate(&job.tiling, i, &source, &batch, &row);
        double allowed = job.per_value * fabs(job.values[source]) + job.per_deviation * sqrt(job.noise[source]) + job.least;
        double share = fabs(load(job.output, at) - job.values[source]) / (row < job.lengths[batch] ? allowed : 1e300);
        if (!(share <= 1) && !wrong++) first = i;
        if (share > worst) worst = share;
    }
    count_wrong(job.tally, wrong, first);
    raise(&job.tally->worst_error, worst);
}
