// A thread for each pack of elements. The job's `compute` is generated from a formula.
#include "common.cuh"

template <class Job> inline void elementwise(const Job& job) {
    using Index = typename Job::Index;
    Index flat = thread_number<Index>() * Job::lanes;
    if (flat < Index(job.size)) job.compute(unravel(flat, job.sizes));
}

template <class Job> inline void philox(const Job& job) {
    int64 at = thread_number();
    if (at >= job.count) return;
    uint64 seed = load(job.state.at(0)), draw = load(job.state.at(1));
    store(job.result + Job::lanes * at, Job::block(seed, draw, at));
}
