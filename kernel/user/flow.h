/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* One flow and its board in user space, for tests: messages in, ACKs in, reports out. */
#ifndef CCP_USER_FLOW_H
#define CCP_USER_FLOW_H

#include "../ccp/messages.h"

#define CCP_PRIMITIVES (CCP_REGS - CCP_REG_BYTES_ACKED)

struct ccp_user *ccp_user_new(u32 sid);
void ccp_user_free(struct ccp_user *user);
enum ccp_verdict ccp_user_deliver(struct ccp_user *user, const u8 *message, size_t size);

/* `cwnd` and `rate` are the socket's, before and after. `report` is filled if one is due. */
enum ccp_outcome ccp_user_ack(struct ccp_user *user, const u64 *primitives, u64 now_us, u64 *cwnd,
			      u64 *rate, struct ccp_measure *report);

#endif
