// What our kernels need to compile as C. One thread does all the items of a launch.

#include <math.h>
#include <string.h>

struct kernel {
    const char *name;
    void (*run)(const void *job);
    const struct kernel *next;
};

static const struct kernel *kernels;
static int loses_an_item;

#define FUNCTION static inline

#define KERNEL(name)                                                                          \
    static void name(const struct name##_job job);                                            \
    static void run_##name(const void *job) { name(*(const struct name##_job *)job); }        \
    __attribute__((constructor)) static void list_##name(void) {                              \
        static struct kernel entry = {#name, run_##name, 0};                                  \
        entry.next = kernels;                                                                 \
        kernels = &entry;                                                                     \
    }                                                                                         \
    static void name(const struct name##_job job)

#define EACH(i, count)                                                                        \
    for (i64 i = 0, end = (count), lost = loses_an_item ? end / 3 : -1; i < end; i++)         \
        if (i != lost)

#define REINTERPRET(name, From, To) \
    FUNCTION To name(From from) { return (union { From from; To to; }){from}.to; }
REINTERPRET(__longlong_as_double, long long, double)
REINTERPRET(__double_as_longlong, double, long long)
REINTERPRET(__uint_as_float, unsigned, float)
REINTERPRET(__float_as_uint, float, unsigned)

#define __popc __builtin_popcount
#define __popcll __builtin_popcountll
#define atomicAdd(at, value) (void)(*(at) += (value))
#define atomicMax(at, value) (void)(*(at) = *(at) > (value) ? *(at) : (value))

// Leaps, so that nothing waits on it.
FUNCTION unsigned long long nanoseconds(void) {
    static unsigned long long now;
    return now += 1ull << 40;
}

// An SM holds one warp.
#define this_sm(thread) ((thread) / 32)
#define SHARED static
#define NEXT(counter) (*(counter))++
#define __expf expf
#define __sinf sinf
#define __logf logf

#include "hardware.cu"
#include "kernels.cu"

const struct kernel *standins_find_kernel(const char *name) {
    const struct kernel *kernel = kernels;
    while (kernel && strcmp(kernel->name, name)) kernel = kernel->next;
    return kernel;
}

void standins_run_kernel(const struct kernel *kernel, const void *job, int errs) {
    loses_an_item = errs;
    kernel->run(job);
}
