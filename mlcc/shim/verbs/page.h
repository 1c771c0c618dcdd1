/* SPDX-License-Identifier: MIT */
/*
 * The memory that a process shares with its host's agent. ccp_agent/rdma/page.py has the same
 * layout. Each field has one of the two as its writer. Sizes are bytes of payload, and times are
 * nanoseconds on CLOCK_MONOTONIC.
 */
#ifndef MLCC_PAGE_H
#define MLCC_PAGE_H

#include <stdatomic.h>
#include <stdint.h>

#include "ccp/platform.h"

#define PAGE_VERSION 2
#define MAX_LANES 2048
/* The agent reads them every 50 ms, in which at most 63 can start. */
#define MAX_BURSTS 256
#define MAX_LABELS 16

#define MS 1000000ULL

/* Which way a request's bytes go. Lane 2 * i + way is that of peer i. */
enum way {
	PUSHED,
	PULLED,
	WAYS
};

/* All that the process moves one way between one of this host's ports and one address. */
struct lane {
	/* These are set before the lane is counted. */
	uint8_t local[16], remote[16];
	char port[32]; /* like "mlx5_0/1" */
	u64 mtu;

	_Atomic u64 queue_pairs, posted, completed;
	_Atomic u64 busy; /* queue pairs that await bulk data */
	_Atomic u64
		unlabelled; /* queue pairs that have connected with none of the agent's labels */
	/* From the agent. */
	_Atomic u64 is_steered; /* it crosses a link on which its job takes turns */
	_Atomic u64 label_count; /* plus 1; 0 until the agent has answered */
	uint16_t labels[MAX_LABELS]; /* flow labels that lead to the job's paths */
};

struct burst {
	u64 start_ns, last_end_ns, completed;
};

struct page {
	u64 version;
	_Atomic u64 lane_count, burst_count;
	_Atomic u64 completed, busy; /* the sums over its lanes */
	_Atomic u64 drained_ns; /* when `busy` last fell */

	/* From the agent. */
	_Atomic u64 lease_end_ns;
	_Atomic u64 lossless; /* bit n: the operator has listed DSCP n */
	_Atomic u64 dscp; /* the job's, among those */
	_Atomic u64 has_paths; /* it can find labels */
	_Atomic u64 rank; /* its place among its job's processes, plus 1; 0 for none */
	/* Further sums, from the process. */
	_Atomic u64 posted, held;
	u64 unused[3];
	struct lane lanes[MAX_LANES];
	struct burst bursts[MAX_BURSTS]; /* a ring */
};

/* NULL until the first queue pair is made. */
extern struct page *page;

/* Returns the page's descriptor, or -1. */
int page_open(void);
void page_close(void);
u64 now_ns(void);

/* A longer lease is on another clock, as in a time namespace, and might never end. */
static inline bool lease_holds(u64 now)
{
	return page->lease_end_ns - now <= 1000 * MS;
}

#endif
