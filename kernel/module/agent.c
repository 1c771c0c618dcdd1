// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The netlink conversation, one per network namespace. Messages go up to a multicast group, and
 * come down to port 0.
 *
 * Our agent opens with an attach, and is obeyed while it renews its lease. A standard agent only
 * listens, so the module greets any listener with a ready, and obeys it until its socket closes.
 */
#include <linux/delay.h>
#include <linux/module.h>
#include <linux/netlink.h>
#include <linux/vmalloc.h>

#include "agent.h"
#include "flows.h"
#include "../ccp/messages.h"

#define CCP_GROUP 22
#define CCP_RELAY_GROUP 23
#define CCP_GREET_EVERY (HZ / 10)

unsigned int ccp_net_id;

static const int verdict_errors[] = {
	[CCP_OK] = 0,
	[CCP_MALFORMED] = -EINVAL,
	[CCP_UNKNOWN_TYPE] = -EOPNOTSUPP,
	[CCP_UNKNOWN_PROGRAM] = -ENOENT,
	[CCP_UNKNOWN_FLOW] = -ESRCH,
	[CCP_NO_ROOM] = -ENOSPC,
};

static struct ccp_board *locked_board(struct ccp_agent *agent)
{
	return rcu_dereference_protected(agent->board, lockdep_is_held(&agent->lock));
}

static int multicast(struct ccp_agent *agent, u32 group, const struct ccp_header *message)
{
	struct sk_buff *skb = nlmsg_new(message->length, GFP_ATOMIC | __GFP_NOWARN);

	if (!skb)
		return -ENOMEM;
	memcpy(nlmsg_data(nlmsg_put(skb, 0, 0, NLMSG_DONE, message->length, 0)),
	       (const u8 *)message, message->length);
	return nlmsg_multicast(agent->netlink, skb, 0, group, GFP_ATOMIC);
}

bool ccp_agent_send(struct ccp_agent *agent, const struct ccp_header *message)
{
	struct ccp_board *board = rcu_dereference(agent->board);
	int error = board ? multicast(agent, CCP_GROUP, message) : -ESRCH;

	if (board && error == -ESRCH) /* nobody listens */
		WRITE_ONCE(board->lease_end_us, 0);
	return !error;
}

void ccp_agent_send_claim(struct ccp_agent *agent, const struct ccp_header *message)
{
	multicast(agent, CCP_RELAY_GROUP, message);
}

static bool send_close(struct ccp_agent *agent, u32 sid)
{
	struct ccp_measure msg;

	ccp_fill_measure_header(&msg, sid, 0, 0);
	return !multicast(agent, CCP_GROUP, &msg.header);
}

/* Nothing else would tell the agent, so a close that finds its buffer full is sent again later. */
void ccp_agent_send_close(struct ccp_agent *agent, u32 sid)
{
	if (!send_close(agent, sid) && READ_ONCE(agent->leases))
		xa_store_bh(&agent->unsent_closes, sid, xa_mk_value(0), GFP_ATOMIC | __GFP_NOWARN);
}

static void flush_closes(struct ccp_agent *agent, bool send)
{
	unsigned long sid;
	void *unused;

	xa_for_each (&agent->unsent_closes, sid, unused) {
		if (send && !send_close(agent, sid))
			return;
		xa_erase_bh(&agent->unsent_closes, sid);
		cond_resched();
	}
}

/* Forgets the agent. Each flow falls back, and is announced again under the next lease. */
static int reset(struct ccp_agent *agent, u32 portid, bool leases, u64 lease_end_us)
{
	static const struct ccp_header attach = {CCP_MSG_ATTACH, sizeof(attach), 0};
	struct ccp_board *board = locked_board(agent);

	if (!board) {
		board = vzalloc(sizeof(*board));
		if (!board)
			return -ENOMEM;
		rcu_assign_pointer(agent->board, board);
	}
	ccp_deliver(board, NULL, (const u8 *)&attach, sizeof(attach), 0);
	agent->portid = portid;
	WRITE_ONCE(agent->leases, leases);
	flush_closes(agent, false);
	WRITE_ONCE(board->lease_end_us, lease_end_us);
	return 0;
}

static bool is_obeyed(struct ccp_agent *agent)
{
	struct ccp_board *board = locked_board(agent);

	return board && ccp_lease_holds(board, tcp_clock_us());
}

static void greet(struct work_struct *work)
{
	struct ccp_agent *agent = container_of(work, struct ccp_agent, greet);
	struct {
		struct ccp_header header;
		u32 datapath_id;
	} ready = {{CCP_MSG_READY, sizeof(ready), 0}, 0};

	mutex_lock(&agent->lock);
	if (!agent->dying && !agent->leases && !is_obeyed(agent) &&
	    !multicast(agent, CCP_GROUP, &ready.header))
		reset(agent, 0, false, U64_MAX);
	mutex_unlock(&agent->lock);
}

void ccp_agent_look_for(struct ccp_agent *agent)
{
	if (READ_ONCE(agent->dying) || READ_ONCE(agent->leases) ||
	    jiffies - READ_ONCE(agent->greeted_at) < CCP_GREET_EVERY)
		return;
	WRITE_ONCE(agent->greeted_at, jiffies);
	if (netlink_has_listeners(agent->netlink, CCP_GROUP)) /* in any namespace */
		schedule_work(&agent->greet);
}

/* Decides whose word counts. There is one agent at a time, until it leaves or its lease ends. */
static int admit(struct ccp_agent *agent, u32 portid, u16 type)
{
	if (agent->dying)
		return -ESHUTDOWN;
	if (type == CCP_MSG_CLAIM) /* the relay has a socket of its own */
		return agent->leases ? 0 : -EBUSY;
	if (agent->portid && agent->portid != portid &&
	    (type != CCP_MSG_ATTACH || is_obeyed(agent)))
		return -EBUSY;
	if (type == CCP_MSG_ATTACH)
		return reset(agent, portid, true, 0);
	if (!agent->portid && !is_obeyed(agent))
		return reset(agent, portid, false, U64_MAX);
	agent->portid = portid;
	return 0;
}

static struct ccp_mailbox *find_mailbox(const struct net *net, u32 sid)
{
	struct ccp_entry *entry = ccp_find_entry(sid);

	return entry && entry->net == net ? &entry->mailbox : NULL;
}

static int deliver(struct net *net, u32 portid, const u8 *message, size_t size)
{
	struct ccp_agent *agent = ccp_agent_of(net);
	struct ccp_header header;
	struct ccp_board *board;
	int error;

	if (size < sizeof(header))
		return -EINVAL;
	memcpy(&header, message, sizeof(header));

	mutex_lock(&agent->lock);
	error = admit(agent, portid, header.type);
	if (!error && header.type != CCP_MSG_ATTACH) {
		board = locked_board(agent);
		rcu_read_lock();
		error = verdict_errors[ccp_deliver(board, find_mailbox(net, header.sid), message,
						   size, tcp_clock_ns())];
		rcu_read_unlock();
		if (header.type == CCP_MSG_LEASE)
			flush_closes(agent, true);
	}
	mutex_unlock(&agent->lock);
	return error;
}

/* netlink_rcv_skb() would skip a standard agent's messages, which lack NLM_F_REQUEST. */
static void receive(struct sk_buff *skb)
{
	struct nlmsghdr *nlh = nlmsg_hdr(skb);
	int error = -EPERM;

	if (!nlmsg_ok(nlh, skb->len))
		return;
	/* In the first user namespace: any user can be an administrator in one of their own. */
	if (netlink_capable(skb, CAP_NET_ADMIN))
		error = deliver(sock_net(skb->sk), NETLINK_CB(skb).portid, nlmsg_data(nlh),
				nlmsg_len(nlh));
	/* A standard agent would take an unasked answer for a CCP message. */
	if (error == -EPERM || nlh->nlmsg_flags & NLM_F_ACK)
		netlink_ack(skb, nlh, error, NULL);
}

static int on_socket_closed(struct notifier_block *block, unsigned long event, void *data)
{
	const struct netlink_notify *closed = data;
	struct ccp_agent *agent;

	if (event != NETLINK_URELEASE || closed->protocol != NETLINK_USERSOCK)
		return NOTIFY_DONE;
	agent = ccp_agent_of(closed->net);
	if (READ_ONCE(agent->portid) != closed->portid)
		return NOTIFY_DONE;
	mutex_lock(&agent->lock);
	if (!agent->dying && agent->portid && agent->portid == closed->portid)
		reset(agent, 0, false, 0);
	mutex_unlock(&agent->lock);
	return NOTIFY_DONE;
}

static int __net_init open_namespace(struct net *net)
{
	struct netlink_kernel_cfg config = {.input = receive};
	struct ccp_agent *agent = ccp_agent_of(net);

	mutex_init(&agent->lock);
	INIT_WORK(&agent->greet, greet);
	xa_init_flags(&agent->unsent_closes, XA_FLAGS_LOCK_BH);
	agent->greeted_at = jiffies - CCP_GREET_EVERY;
	agent->netlink = netlink_kernel_create(net, NETLINK_USERSOCK, &config);
	return agent->netlink ? 0 : -EADDRINUSE;
}

/* A grace period follows, after which no socket uses the board or the netlink socket. */
static void __net_exit stop_namespace(struct net *net)
{
	struct ccp_agent *agent = ccp_agent_of(net);

	mutex_lock(&agent->lock);
	WRITE_ONCE(agent->dying, true);
	agent->retired_board = locked_board(agent);
	RCU_INIT_POINTER(agent->board, NULL);
	mutex_unlock(&agent->lock);
}

static void __net_exit close_namespace(struct net *net)
{
	struct ccp_agent *agent = ccp_agent_of(net);

	cancel_work_sync(&agent->greet);
	sock_hold(agent->netlink);
	netlink_kernel_release(agent->netlink);
	/*
	 * If the namespace lives on, the module is being unloaded. A sender on this protocol holds
	 * no reference to it, but does hold one to the socket for as long as it is inside
	 * receive().
	 */
	while (check_net(net) && refcount_read(&agent->netlink->sk_refcnt) > 1) {
		rcu_barrier();
		msleep(1);
	}
	sock_put(agent->netlink);
	flush_closes(agent, false);
	vfree(agent->retired_board);
}

static struct pernet_operations namespace_ops = {
	.init = open_namespace,
	.pre_exit = stop_namespace,
	.exit = close_namespace,
	.id = &ccp_net_id,
	.size = sizeof(struct ccp_agent),
};

static struct notifier_block socket_notifier = {.notifier_call = on_socket_closed};

int ccp_agents_start(void)
{
	int error = register_pernet_subsys(&namespace_ops);

	if (error)
		return error;
	error = netlink_register_notifier(&socket_notifier);
	if (error)
		unregister_pernet_subsys(&namespace_ops);
	return error;
}

void ccp_agents_stop(void)
{
	netlink_unregister_notifier(&socket_notifier);
	unregister_pernet_subsys(&namespace_ops);
}
