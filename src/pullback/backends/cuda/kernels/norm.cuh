// Layer norm and RMS norm, forward and backward.
//
// The variance comes from Welford's method in Chan's pairwise form, on the distances from the
// row's first element: those are exact in a row that lies far from zero, where the mean is not.
// A row whose squares leave the range is measured again, times a power of two.
#include "rows.cuh"

inline float ratio(float part, float whole) { return __fdividef(part, whole); }
inline double ratio(double part, double whole) { return part / whole; }
inline float inverse_root(float x) { return 1 / sqrtf(x); }
inline double inverse_root(double x) { return 1 / sqrt(x); }

template <class T> struct Moments {
    T count, mean, squares;

    Moments operator+(Moments other) const {
        T total = count + other.count, step = other.mean - mean;
        T moved = step * ratio(other.count, greater(total, T(1)));
        return {total, mean + moved, multiply_add(step * count, moved, squares + other.squares)};
    }
};

template <class T> struct Normaliser {
    T pivot, scale, shift;
    T operator()(T x) const { return multiply_add(x - pivot, scale, shift); }
};

// What brings distances with this mean square into the range where they can be squared.
inline float factor_for(float square) {
    return square < 0x1p-90f ? 0x1p80f : square < 0x1p127f ? 1 : 0x1p-80f;
}
inline double factor_for(double square) {
    return square < 0x1p-900 ? 0x1p600 : square < 0x1p1023 ? 1 : 0x1p-600;
}

// The moments of `(x - pivot) * factor` along a row.
template <class Job, class Source, class Number>
__forceinline__ auto moments(const Row<Job>& row, const Source& x, Number pivot, Number factor) {
    constexpr int lanes = Job::lanes;
    Moments<Number> own = {};
    row.each([&](int slot, auto column) {
        auto values = x(slot, column);
        Moments<Number> pack = {lanes, 0, 0};
        EACH_LANE(lane) values[lane] = multiply_add(values[lane], factor, -pivot * factor);
        if constexpr (Job::centered) {
            EACH_LANE(lane) pack.mean += values[lane];
            pack.mean *= Number(1) / lanes;
        }
        EACH_LANE(lane) {
            Number distance = values[lane] - pack.mean;
            pack.squares = multiply_add(distance, distance, pack.squares);
        }
        if constexpr (Job::centered) own = own + pack;
        else own.squares += pack.squares;
    });
    if constexpr (Job::centered) own = row.join(own, Add{});
    else own.squares = row.join(own.squares, Add{});
    return own;
}

template <class Job, class Source>
__forceinline__ auto normaliser(const Job& job, const Row<Job>& row, const Source& x) {
    using Number = typename Job::Number;
    Number pivot = Job::centered && row.is_present() ? load(x.first) : 0;
    Number width = Number(job.width), eps = Number(job.eps);
    auto found = moments(row, x, pivot, Number(1));
    Number factor = row.is_present() ? factor_for(found.squares / width + eps) : 1;
    // Teams that share a warp or a barrier must go over their rows again together.
    bool is_rescaled = Job::team > warp ? __syncthreads_or(factor != 1)
                                        : join_in_warp(int(factor != 1), Job::team, warp, Add{});
    if (is_rescaled) found = moments(row, x, pivot, factor);
    Number scale = inverse_root(found.squares / width + eps * factor * factor);
    Number shift = Job::centered ? -found.mean * scale : Number(-0.0);
    return Normaliser<Number>{pivot, scale * factor, shift};
}

template <class Job, class Values>
inline Values weighted(const Job& job, int64 column, Values values) {
    constexpr int lanes = Job::lanes;
    if constexpr (IS_GIVEN(weight)) {
        auto weight = load<lanes>(job.weight + column);
        EACH_LANE(lane) values[lane] *= weight[lane];
    }
    return values;
}

template <class Job> inline void norm_forward(const Job& job) {
    constexpr int lanes = Job::lanes;
    Row row(job);
    Line x(row, job.x.at(row.number));
    auto unit = normaliser(job, row, x);
    row.each([&](int slot, auto column) {
        auto values = x(slot, column);
        EACH_LANE(lane) values[lane] = unit(values[lane]);
        values = weighted(job, column, values);
        if constexpr (IS_GIVEN(bias)) {
            auto bias = load<lanes>(job.bias + column);
            EACH_LANE(lane) values[lane] += bias[lane];
        }
        store(job.result.at(row.number) + column, values);
    });
}

// A block's share of a sum over rows: in registers, or for a streamed row in the result itself.
template <class Job> struct ColumnSums {
    static constexpr int lanes = Job::lanes;
    using Values = typename Row<Job>::Values;
    Values held[Row<Job>::slots] = {};

    template <class T> void add(T* partials, bool is_first, int slot, int64 column, Values values) {
        Values& sums = held[slot];
        if constexpr (Job::held == 0) sums = is_first ? Values{} : load<lanes>(partials + column);
        EACH_LANE(lane) sums[lane] += values[lane];
        if constexpr (Job::held == 0) store(partials + column, sums);
    }

    template <class T> __forceinline__ void finish(const Job& job, T* partials) {
#pragma unroll
        for (int slot = 0; slot < Job::held; ++slot) {
            EACH_LANE(lane) {
                held[slot][lane] =
                    join_in_block<Job::threads>(held[slot][lane], Job::team, Job::threads, Add{});
            }
            int64 column = (slot * Job::team + threadIdx.x) * lanes;
            if (threadIdx.x < Job::team && column < job.width) store(partials + column, held[slot]);
        }
    }
};

// A block goes through many rows, so that it leaves just one row of sums for weight and bias.
template <class Job> inline void norm_backward(const Job& job) {
    using Number = typename Job::Number;
    constexpr int lanes = Job::lanes;
    ColumnSums<Job> weight_sums, bias_sums;
    for (int64 group = blockIdx.x; group * Row<Job>::teams < job.rows; group += gridDim.x) {
        Row row(job, group);
        Line x(row, job.x.at(row.number));
        Line gradient(row, job.gradient.at(row.number));
        if constexpr (Job::held > 0) {
            // Few blocks fit a processor, so memory would idle while they compute.
            Row next(job, group + gridDim.x);
            next.each([&](int, auto column) {
                prefetch(job.x.at(next.number) + column);
                prefetch(job.gradient.at(next.number) + column);
            });
        }
        auto unit = normaliser(job, row, x);
        Pair<Number> sums = {};
        if constexpr (IS_GIVEN(of_x)) {
            row.each([&](int slot, auto column) {
                auto values = x(slot, column);
                auto inner = weighted(job, column, gradient(slot, column));
                EACH_LANE(lane) {
                    sums.first += inner[lane];
                    sums.second = multiply_add(inner[lane], unit(values[lane]), sums.second);
                }
            });
            sums = row.join(sums, Add{});
        }
        Number drift = Job::centered ? sums.first / Number(job.width) : 0;
        Number along = sums.second / Number(job.width);
        row.each([&](int slot, auto column) {
            auto values = x(slot, column), incoming = gradient(slot, column);
            EACH_LANE(lane) values[lane] = unit(values[lane]);
            if constexpr (IS_GIVEN(of_x)) {
                auto change = weighted(job, column, incoming);
                EACH_LANE(lane) {
                    change[lane] = multiply_add(values[lane], -along, change[lane] - drift);
                    change[lane] *= unit.scale;
                }
                store(job.of_x.at(row.number) + column, change);
            }
            bool is_first = group == blockIdx.x;
            if constexpr (IS_GIVEN(of_weight)) {
                EACH_LANE(lane) values[lane] *= incoming[lane];
                weight_sums.add(job.of_weight.at(blockIdx.x), is_first, slot, column, values);
            }
            if constexpr (IS_GIVEN(of_bias))
                bias_sums.add(job.of_bias.at(blockIdx.x), is_first, slot, column, incoming);
        });
    }
    if constexpr (IS_GIVEN(of_weight)) weight_sums.finish(job, job.of_weight.at(blockIdx.x));
    if constexpr (IS_GIVEN(of_bias)) bias_sums.finish(job, job.of_bias.at(blockIdx.x));
}
