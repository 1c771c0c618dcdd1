/* Stands in for CUDA where BytePS is built with no GPU: the "device" is the host's memory. */
#pragma once

#include <string.h>

typedef int cudaError_t, cudaMemcpyKind;
typedef void *cudaEvent_t, *cudaStream_t;

enum {
	cudaSuccess,
	cudaErrorCudartUnloading
};
enum {
	cudaMemcpyDeviceToHost,
	cudaMemcpyHostToDevice
};

#define cudaMemcpy(to, from, size, kind) (memmove(to, from, size), cudaSuccess)
#define cudaMemcpyAsync(to, from, size, kind, stream) cudaMemcpy(to, from, size, kind)
#define cudaHostGetDevicePointer(device, host, flags) (*(device) = (host), cudaSuccess)
#define cudaGetErrorString(error) "CUDA is stood in"

/* Every copy is complete when it returns, so there is nothing to order or to wait for. */
#define cudaDeviceGetStreamPriorityRange(...) cudaSuccess
#define cudaEventCreateWithFlags(...) cudaSuccess
#define cudaEventDestroy(...) cudaSuccess
#define cudaEventRecord(...) cudaSuccess
#define cudaEventSynchronize(...) cudaSuccess
#define cudaHostRegister(...) cudaSuccess
#define cudaHostUnregister(...) cudaSuccess
#define cudaSetDevice(...) cudaSuccess
#define cudaStreamCreateWithFlags(...) cudaSuccess
#define cudaStreamCreateWithPriority(...) cudaSuccess
#define cudaStreamDestroy(...) cudaSuccess
#define cudaStreamSynchronize(...) cudaSuccess
