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

typedef uint64_t u64;

#define PAGE_VERSION 1
#define MAX_LANES 2048
/* The agent reads them every 50 ms, in which at most 63 can start. */
#define MAX_BURSTS 256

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
	_Atomic u64 held; /* the posted bytes that are deferred */

	/* From the agent. */
	_Atomic u64 rate; /* a ceiling, in bytes a second; 0 for none */
	_Atomic u64 waiting; /* the ceiling is a trickle, while another job has its turn */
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
	u64 unused[7];

	struct lane lanes[MAX_LANES];
	struct burst bursts[MAX_BURSTS]; /* a ring */
};

#endif
