// Softmax and its logarithm. The greatest element is always subtracted on its own: added to the
// logarithm of the sum, a huge one would swallow it.
#include "rows.cuh"

template <class Job, class Source>
__forceinline__ auto peak_of(const Row<Job>& row, const Source& x) {
    constexpr int lanes = Job::lanes;
    auto peak = -infinity<typename Job::Number>();
    row.each([&](int slot, auto column) {
        auto values = x(slot, column);
        EACH_LANE(lane) peak = Greatest{}(peak, values[lane]);
    });
    return row.join(peak, Greatest{});
}

// `exp(x - peak)` along a row, and its total. A row in registers computes each of them once.
template <class Job, class Source> struct Exponentials {
    static constexpr int lanes = Job::lanes;
    using Number = typename Job::Number;
    using Values = typename Row<Job>::Values;
    const Source& x;
    Number peak, total = 0;
    Values held[Row<Job>::slots];

    __forceinline__ Exponentials(const Row<Job>& row, const Source& x, Number peak)
        : x(x), peak(peak) {
        row.each([&](int slot, auto column) {
            held[slot] = compute(slot, column);
            Number sum = 0;
            EACH_LANE(lane) sum += held[slot][lane];
            total += sum;
        });
        total = row.join(total, Add{});
    }

    Values compute(int slot, int64 column) const {
        Values values = x(slot, column);
        EACH_LANE(lane) values[lane] = exponential(values[lane] - peak);
        return values;
    }

    Values operator()(int slot, int64 column) const {
        return Job::held > 0 ? held[slot] : compute(slot, column);
    }
};

template <class Job> inline void softmax_forward(const Job& job) {
    constexpr int lanes = Job::lanes;
    Row row(job);
    Line x(row, job.x.at(row.number));
    Exponentials powers(row, x, peak_of(row, x));
    auto normaliser = Job::is_logarithm ? logarithm(powers.total) : 1 / powers.total;
    row.each([&](int slot, auto column) {
        auto values = Job::is_logarithm ? x(slot, column) : powers(slot, column);
        EACH_LANE(lane) {
            if (Job::is_logarithm) values[lane] = values[lane] - powers.peak - normaliser;
            else values[lane] *= normaliser;
        }
        store(job.result.at(row.number) + column, values);
    });
}
