/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The netlink conversation with the agent. tcp.c calls agent.c, and both call flows.c.
 *
 * Sockets run under their own lock and RCU, and never wait for the agent. The agent's messages run
 * under its namespace's mutex, find flows under RCU, and write only to mailboxes. They never touch
 * a socket, so they cannot race with its end.
 */
#ifndef CCP_AGENT_H
#define CCP_AGENT_H

#include <linux/xarray.h>
#include <net/netns/generic.h>
#include <net/tcp.h>

#include "../ccp/board.h"

/* A network namespace's end of the conversation. */
struct ccp_agent {
	struct sock *netlink;
	struct ccp_board __rcu *board; /* NULL until there has been an agent */
	struct ccp_board *retired_board; /* while the namespace is being torn down */
	bool dying;

	struct mutex lock; /* keeps writers apart, and guards what follows */
	u32 portid; /* of the agent's socket; 0 until it has spoken */
	bool leases; /* it renews a lease; a standard agent is obeyed for as long as it listens */

	struct work_struct greet;
	unsigned long greeted_at;
	struct xarray unsent_closes; /* socket ids; under its own lock */
};

extern unsigned int ccp_net_id;

static inline struct ccp_agent *ccp_agent_of(const struct net *net)
{
	return net_generic(net, ccp_net_id);
}

int ccp_agents_start(void);
void ccp_agents_stop(void);

/* These may be called in any context, under rcu_read_lock(). */
void ccp_agent_look_for(struct ccp_agent *agent);
bool ccp_agent_send(struct ccp_agent *agent, const struct ccp_header *message);
void ccp_agent_send_claim(struct ccp_agent *agent, const struct ccp_header *message);
void ccp_agent_send_close(struct ccp_agent *agent, u32 sid);

#endif
