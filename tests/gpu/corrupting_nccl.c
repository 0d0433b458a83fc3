// Passes calls on to the NCCL at REAL, and changes one value of each all-reduce's output.
#include <cuda.h>
#include <dlfcn.h>
#include <stddef.h>

typedef struct { char bytes[128]; } Id;

#define CALL(name, ...) ((__typeof__(&name))dlsym(dlopen(REAL, RTLD_NOW | RTLD_DEEPBIND), #name))(__VA_ARGS__)

int ncclGetUniqueId(Id *id) { return CALL(ncclGetUniqueId, id); }
int ncclCommInitRank(void **made, int ranks, Id id, int rank) { return CALL(ncclCommInitRank, made, ranks, id, rank); }
int ncclGroupStart(void) { return CALL(ncclGroupStart); }
int ncclGroupEnd(void) { return CALL(ncclGroupEnd); }
int ncclSend(void *at, size_t n, int type, int peer, void *group, void *stream) {
    return CALL(ncclSend, at, n, type, peer, group, stream);
}
int ncclRecv(void *at, size_t n, int type, int peer, void *group, void *stream) {
    return CALL(ncclRecv, at, n, type, peer, group, stream);
}
int ncclAllGather(void *from, void *to, size_t n, int type, void *group, void *stream) {
    return CALL(ncclAllGather, from, to, n, type, group, stream);
}
int ncclReduceScatter(void *from, void *to, size_t n, int type, int op, void *group, void *stream) {
    return CALL(ncclReduceScatter, from, to, n, type, op, group, stream);
}
int ncclAllReduce(void *from, CUdeviceptr to, size_t n, int type, int op, void *group, void *stream) {
    int status = CALL(ncclAllReduce, from, to, n, type, op, group, stream);
    cuMemsetD16Async(to + n / 3 * 2, 0x4300, 1, stream);
    return status;
}
