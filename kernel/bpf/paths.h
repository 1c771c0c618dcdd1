/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the agent shares with paths.bpf.c. Addresses and ports are in network order. */
#ifndef CCP_PATHS_H
#define CCP_PATHS_H

#include "../ccp/platform.h"

/* One direction of a connection. An IPv4 address is mapped into IPv6. */
struct ccp_ends {
	u32 source[4], destination[4];
	u16 source_port, destination_port;
};

/*
 * A *mark* is what the fabric's hash gets in place of the packet's own: a source port or a flow
 * label, in host order. 0 leaves packets as they are.
 */
struct ccp_route {
	u64 due_ns; /* by when `next` takes the place of `mark` */
	u64 sent_ns; /* of the latest new data */
	u32 mark, next;
	u32 next_seq, doubt;
	/* How its packets leave when they have no mark. */
	struct ccp_ends outer; /* of a tunnel's UDP; else all 0 */
	u32 label;
	u8 hops_left; /* 0 until one has left */
	/* An entry may stand for a port that no socket has, which the peer can only reset. */
	u8 is_decoy, was_reset, unused;
	u16 own_port; /* of the connection that has this port as its mark, if one does */
	u16 unused2;
};

#endif
