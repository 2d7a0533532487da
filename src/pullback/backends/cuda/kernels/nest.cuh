// A team of threads for each tile of a nest. The job's `compute` is generated from the nest.
#include "teams.cuh"

template <class Job> inline void nest(const Job& job) {
    int64 thread = thread_number();
    if (thread / Job::team < job.count) job.compute(thread / Job::team, thread % Job::team);
}

// Launches after a failure still run, so a bad index becomes one that is safe to follow.
template <bool is_signed> inline int64 checked(int64 index, int64 size, const Failure& failure) {
    if (is_signed && index < 0) index += size;
    if (uint64(index) < uint64(size)) return index;
    failure.raise();
    return 0;
}

template <class T> inline void add_to(T* target, T value) { atomicAdd(&global(target), value); }
inline void add_to(int32* target, int32 value) { add_to((uint32*)target, uint32(value)); }
inline void add_to(int64* target, int64 value) { add_to((uint64*)target, uint64(value)); }

template <class T> inline void add_to(Complex<T>* target, Complex<T> value) {
    add_to(&target->real, value.real);
    add_to(&target->imag, value.imag);
}

// For numbers that are not negative.
inline void raise_to(int64* target, int64 value) {
    atomicMax(&global((uint64*)target), uint64(value));
}
