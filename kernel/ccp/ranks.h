/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What an RDMA job's processes on one host share, to obey claims.h in user space. They can write
 * all of it, so the agent reads only `own`, and only as this job's claim.
 */
#ifndef CCP_RANKS_H
#define CCP_RANKS_H

#include "board.h"

#define CCP_MAX_RANKS 128

/* One process's part in its job's sums. The agent clears it when the process leaves. */
struct ccp_rank {
	u64 acked, unsent, in_flight, busy;
};

struct ccp_ranks {
	struct ccp_job job;
	struct ccp_posted_claim own;
	u64 free_ns; /* when all that has been let go will have left, at the job's speed */
	u64 moved_ns; /* when its device last took or completed anything */
	u64 count;
	struct ccp_rank ranks[CCP_MAX_RANKS];
};

#endif
