// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The agent's end of the shared memory. It is linked into the binding. */
#include "host.h"

enum ccp_verdict ccp_bpf_deliver(struct ccp_shared *shared, struct ccp_mailbox *mailboxes, u32 sid,
				 const u8 *message, size_t size, u64 now_ns)
{
	return ccp_deliver(&shared->board, &mailboxes[sid % CCP_SLOTS], message, size, now_ns);
}
