/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The memory that the eBPF datapath shares with the agent. */
#ifndef CCP_BPF_SHARED_H
#define CCP_BPF_SHARED_H

#include "../ccp/board.h"

/* A socket id is a slot among the mailboxes, under a count of how often the slot was used. */
#define CCP_SLOTS 65536

struct ccp_counters {
	u64 lost_messages; /* the ring was full */
	u64 refused_flows; /* tries to get a slot while all were taken */
	u64 faults; /* program runs that ended early */
	u64 failed_marks; /* classes that the kernel would not set */
};

/*
 * An agent takes over the maps of the one before it, whose programs keep running for the sockets
 * that were open. So raise this with any change to a map's layout or meaning.
 */
#define CCP_BPF_ABI 5

struct ccp_shared {
	/* These two stay first in every ABI. */
	u32 abi;
	char name[16]; /* of the congestion control */
	u32 slots_used;
	struct ccp_counters counters;
	struct ccp_board board;
};

#endif
