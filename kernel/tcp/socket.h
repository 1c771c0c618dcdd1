/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A socket's state in the datapath. */
#ifndef CCP_SOCKET_H
#define CCP_SOCKET_H

#include "../ccp/flow.h"
#include "window.h"

/* A socket as a member of a job: above all, its part in the job's sums. */
struct ccp_member {
	u32 job, transfer; /* that it is counted in: numbers + 1, or 0 */
	u64 acked;
	u32 unsent, in_flight;
	u64 busy_since_us, busy_since_acked, round; /* of its current stretch without a rest */
	u64 drained_us, message_from; /* when it was last idle, and its count of bytes then */
	u64 resent;
	u32 write_seq, read_seq; /* as TCP had them when they were last noted */
	u8 busy;
	u8 bulk; /* it has had more to deliver than a control message has */
	u8 outlasted; /* how often the agent has been told so */
	u8 own_dscp, dscp; /* what its owner set, and what is on it now */
	u8 class;
};

struct ccp_socket {
	struct ccp_flow flow;
	struct ccp_sampler sampler;
	struct ccp_member member;
	u32 watched_epoch; /* of the agent for which it is followed under any congestion control */
	u32 taken; /* it runs under ours */
};

/* A socket's parts, for the length of one call. `socket` is NULL where there is no agent to ask. */
struct ccp_parts {
	struct sock *sk;
	struct ccp_window *window;
	struct ccp_socket *socket;
	struct ccp_board *board;
	struct ccp_mailbox *mailbox;
	u32 acking; /* bytes whose ACK has come, and that TCP has not counted yet */
};

CCP_INLINE const struct tcp_sock *ccp_tcp(const struct ccp_parts *p)
{
	return (const struct tcp_sock *)p->sk;
}

/* For a socket that is a member. */
CCP_INLINE struct ccp_job *ccp_job_of(const struct ccp_parts *p)
{
	return &p->board->jobs[(p->socket->member.job - 1) % CCP_MAX_JOBS];
}

CCP_INLINE struct ccp_transfer *ccp_transfer_of(const struct ccp_parts *p)
{
	return &p->board->transfers[(p->socket->member.transfer - 1) % CCP_MAX_TRANSFERS];
}

#endif
