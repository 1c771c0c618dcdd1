// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <stdlib.h>
#include <string.h>

#include "flow.h"
#include "../ccp/flow.h"

struct ccp_user {
	struct ccp_board board;
	struct ccp_mailbox mailbox;
	struct ccp_flow flow;
};

struct ccp_user *ccp_user_new(u32 sid)
{
	struct ccp_user *user = calloc(1, sizeof(*user));

	if (user)
		user->flow.sid = sid;
	return user;
}

void ccp_user_free(struct ccp_user *user)
{
	free(user);
}

enum ccp_verdict ccp_user_deliver(struct ccp_user *user, const u8 *message, size_t size)
{
	return ccp_deliver(&user->board, &user->mailbox, message, size, 0);
}

enum ccp_outcome ccp_user_ack(struct ccp_user *user, const u64 *primitives, u64 now_us, u64 *cwnd,
			      u64 *rate, struct ccp_measure *report)
{
	struct ccp_flow *flow = &user->flow;
	u64 *regs = flow->machine.regs;
	enum ccp_outcome outcome;

	regs[CCP_REG_CWND] = *cwnd;
	regs[CCP_REG_RATE] = *rate;
	flow->epoch = user->board.epoch;
	ccp_flow_read_mail(flow, &user->board, &user->mailbox, now_us);
	if (!flow->program)
		return CCP_RAN;
	memcpy(&regs[CCP_REG_BYTES_ACKED], primitives, CCP_PRIMITIVES * sizeof(u64));
	outcome = ccp_flow_run(flow, &user->board, now_us);
	*cwnd = regs[CCP_REG_CWND];
	*rate = regs[CCP_REG_RATE];
	if (outcome == CCP_RAN_AND_REPORTS) {
		const struct ccp_program *program = ccp_flow_program(flow, &user->board);

		ccp_machine_fill_report(&flow->machine, program, flow->sid, report);
		ccp_machine_reported(&flow->machine, program);
	}
	return outcome;
}
