/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* All that differs between the three builds of this folder: eBPF, kernel module and user space. */
#ifndef CCP_PLATFORM_H
#define CCP_PLATFORM_H

#if defined(__KERNEL__)
#include <linux/atomic.h>
#include <linux/kernel.h>
#include <linux/math64.h>
#include <linux/string.h>
#include <asm/barrier.h>

#define ccp_div(a, b) div64_u64(a, b)
#define ccp_fence(word) smp_mb()
#define ccp_add(counter, delta) ((u64)atomic64_add_return(delta, (atomic64_t *)(counter)))
#else
#include <stdbool.h>
#include <stddef.h>

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef short s16;
typedef int s32;
typedef long long s64;

#define READ_ONCE(x) (*(const volatile __typeof__(x) *)&(x))
#define WRITE_ONCE(x, value) (*(volatile __typeof__(x) *)&(x) = (value))
#define ccp_div(a, b) ((u64)(a) / (u64)(b))
/* Adds to a u64 that several CPUs write, and gives its new value. */
#define ccp_add(counter, delta) (__sync_fetch_and_add(counter, delta) + (delta))

#if defined(__bpf__)
/* eBPF has no fence instruction, but an atomic operation that returns a value is one. */
#define ccp_fence(word) ((void)__sync_val_compare_and_swap(word, 1, 1))
#else
#define ccp_fence(word) __atomic_thread_fence(__ATOMIC_SEQ_CST)
#endif
#endif

#define CCP_INLINE static inline __attribute__((__always_inline__))

/* Calls `step(i, context)` for each i below `count`, until it returns 1. */
#ifdef __bpf__
#define ccp_loop(count, step, context) bpf_loop(count, step, context, 0)
#else
static inline void ccp_loop(u32 count, long (*step)(u64 i, void *context), void *context)
{
	u32 i = 0;

	while (i < count && !step(i, context))
		i++;
}
#endif

/* Hides a value from the optimiser, so that the verifier sees the bounds check that follows. */
#define ccp_opaque(x) __asm__ volatile("" : "+r"(x))

CCP_INLINE u64 ccp_min(u64 a, u64 b)
{
	return a < b ? a : b;
}

CCP_INLINE u64 ccp_max(u64 a, u64 b)
{
	return a > b ? a : b;
}

/* a - b, or 0. What another CPU has written, a time or a count, may be a little ahead. */
CCP_INLINE u64 ccp_excess(u64 a, u64 b)
{
	return a > b ? a - b : 0;
}

#endif
