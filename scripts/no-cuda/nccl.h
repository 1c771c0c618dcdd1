/* Stands in for NCCL with one rank on a host, where every collective is a copy. */
#pragma once

#include <string.h>

typedef int ncclRedOp_t, ncclResult_t;
typedef void *ncclComm_t;
typedef struct {
	char bytes[128];
} ncclUniqueId;

/* A type's value is its size. */
typedef enum {
	ncclInt8 = 1,
	ncclUint8 = 1,
	ncclFloat16 = 2,
	ncclInt32 = 4,
	ncclFloat32 = 4,
	ncclUint64 = 8,
	ncclFloat64 = 8,
} ncclDataType_t;

enum {
	ncclSuccess,
	ncclFailure
};

#define ncclCommInitRank(comm, ranks, id, rank) ((ranks) == 1 ? ncclSuccess : ncclFailure)
#define ncclGetErrorString(error) "this build has no NCCL, and takes one rank on a host"

#define ncclReduce(from, to, count, type, ...) (memmove(to, from, (count) * (type)), ncclSuccess)
#define ncclAllGather ncclReduce
#define ncclBroadcast ncclReduce
#define ncclReduceScatter ncclReduce

#define ncclGetUniqueId(id) ncclSuccess
#define ncclGroupEnd() ncclSuccess
#define ncclGroupStart() ncclSuccess
