/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the agent shares with labels.bpf.c. */
#ifndef CCP_LABELS_H
#define CCP_LABELS_H

#include "../ccp/platform.h"

/* Of one socket. A label of 0 leaves its packets as they are. */
struct ccp_label {
	u32 current, next;
	u64 due_ns;
};

#endif
