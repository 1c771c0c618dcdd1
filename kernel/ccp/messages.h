/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#ifndef CCP_MESSAGES_H
#define CCP_MESSAGES_H

#include "board.h"

enum ccp_verdict {
	CCP_OK,
	CCP_MALFORMED,
	CCP_UNKNOWN_TYPE,
	CCP_UNKNOWN_PROGRAM,
	CCP_UNKNOWN_FLOW,
	CCP_NO_ROOM,
};

/*
 * Applies one message from the agent, whole or not at all. `mailbox` belongs to the flow that the
 * header names, and is NULL if there is none. The caller keeps other writers out.
 */
enum ccp_verdict ccp_deliver(struct ccp_board *board, struct ccp_mailbox *mailbox,
			     const u8 *message, size_t size, u64 now_ns);

#endif
