// A copy of some flags, which fails if one of them is false.
#include "common.cuh"

template <class Job> inline void require(const Job& job) {
    int64 at = thread_number();
    if (at >= job.count) return;
    auto holds = load(job.flags + at);
    if (!holds) job.failure.raise();
    store(job.result + at, holds);
}
