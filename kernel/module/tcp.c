// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The congestion control "ccp". It owns the memory that ../tcp/datapath.h needs. */
#include <linux/module.h>
#include <linux/version.h>
#include <net/ipv6.h>

#include "agent.h"
#include "flows.h"
#include "../tcp/datapath.h"

/* In icsk_ca_priv. An id, not a pointer: TCP copies that area into a listener's children. */
struct ccp_private {
	struct ccp_window window;
	u32 sid;
};

static atomic_long_t faults;

static int show_count(char *buffer, const struct kernel_param *param)
{
	return sprintf(buffer, "%ld\n", atomic_long_read(param->arg));
}

static int refuse_count(const char *text, const struct kernel_param *param)
{
	return -EPERM;
}

static const struct kernel_param_ops count_ops = {.get = show_count, .set = refuse_count};
module_param_cb(flows, &count_ops, &ccp_flow_count, 0444);
MODULE_PARM_DESC(flows, "how many flows have an id (read-only)");
module_param_cb(faults, &count_ops, &faults, 0444);
MODULE_PARM_DESC(faults, "how many program runs have ended early (read-only)");

CCP_INLINE bool ccp_send(const struct ccp_parts *p, void *message, u32 size, bool urgent)
{
	return ccp_agent_send(ccp_agent_of(sock_net(p->sk)), message);
}

CCP_INLINE bool ccp_send_create(const struct ccp_parts *p)
{
	struct ccp_create msg;

	ccp_fill_create(p, &msg);
	return ccp_send(p, &msg, msg.header.length, true);
}

CCP_INLINE bool ccp_send_report(const struct ccp_parts *p, const struct ccp_program *program)
{
	struct ccp_measure msg;

	ccp_machine_fill_report(&p->socket->flow.machine, program, p->socket->flow.sid, &msg);
	return ccp_send(p, &msg, msg.header.length, true);
}

CCP_INLINE void ccp_count_fault(const struct ccp_parts *p)
{
	atomic_long_inc(&faults);
}

/* NULL for a socket that sends IPv4, as an IPv6 one does to a mapped address. */
static struct ipv6_pinfo *ipv6_of(const struct sock *sk)
{
#if IS_ENABLED(CONFIG_IPV6)
	if (sk->sk_family == AF_INET6 && !ipv6_addr_v4mapped(&sk->sk_v6_daddr))
		return inet6_sk(sk);
#endif
	return NULL;
}

CCP_INLINE u8 ccp_get_tos(const struct ccp_parts *p)
{
	return ipv6_of(p->sk) ? ipv6_of(p->sk)->tclass : READ_ONCE(inet_sk(p->sk)->tos);
}

CCP_INLINE bool ccp_set_tos(const struct ccp_parts *p, u8 tos)
{
	if (ipv6_of(p->sk))
		ipv6_of(p->sk)->tclass = tos;
	else
		WRITE_ONCE(inet_sk(p->sk)->tos, tos);
	return true;
}

static struct ccp_private *private_of(const struct sock *sk)
{
	return inet_csk_ca(sk);
}

static struct ccp_entry *find_entry(const struct sock *sk)
{
	struct ccp_entry *entry = ccp_find_entry(private_of(sk)->sid);

	return entry && entry->sk == sk ? entry : NULL;
}

/* Without memory the flow runs on the fallback, and the next ACK tries again. */
static struct ccp_entry *add_entry(struct sock *sk)
{
	struct ccp_entry *entry = ccp_add_entry(sk);

	if (entry)
		private_of(sk)->sid = entry->socket.flow.sid;
	return entry;
}

/* A socket gets its entry only once there is an agent to tell. */
static void run(struct sock *sk, void (*hook)(const struct ccp_parts *p))
{
	struct ccp_parts p = {.sk = sk, .window = &private_of(sk)->window};
	struct ccp_agent *agent = ccp_agent_of(sock_net(sk));
	struct ccp_entry *entry;

	rcu_read_lock();
	p.board = rcu_dereference(agent->board);
	entry = p.board ? find_entry(sk) : NULL;
	if (!p.board || !ccp_lease_holds(p.board, tcp_sk(sk)->tcp_mstamp))
		ccp_agent_look_for(agent);
	else if (!entry && sk->sk_state != TCP_LISTEN)
		entry = add_entry(sk);
	if (entry) {
		p.socket = &entry->socket;
		p.mailbox = &entry->mailbox;
	}
	hook(&p);
	rcu_read_unlock();
}

static void ccp_release(struct sock *sk)
{
	struct ccp_agent *agent;
	struct ccp_board *board;
	struct ccp_entry *entry;

	rcu_read_lock();
	entry = find_entry(sk);
	if (entry) {
		agent = ccp_agent_of(sock_net(sk));
		board = rcu_dereference(agent->board);
		if (board)
			ccp_on_release(&(struct ccp_parts){sk, &private_of(sk)->window,
							   &entry->socket, board});
		if (board && entry->socket.flow.epoch == READ_ONCE(board->epoch))
			ccp_agent_send_close(agent, entry->socket.flow.sid);
		ccp_remove_entry(entry);
	}
	private_of(sk)->sid = 0;
	rcu_read_unlock();
	ccp_window_stop_pacing(&private_of(sk)->window, sk);
}

static void ccp_init(struct sock *sk)
{
	ccp_release(sk); /* older kernels reconnect a socket without releasing it */
	run(sk, ccp_on_init);
}

#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 10, 0)
static void ccp_ack(struct sock *sk, u32 ack, int flag, const struct rate_sample *rs)
#else
static void ccp_ack(struct sock *sk, const struct rate_sample *rs)
#endif
{
	if (private_of(sk)->window.cwnd) /* else this is the SYN's ACK, ahead of init */
		run(sk, ccp_on_ack);
}

/* The one hook that TCP calls before it sends. */
static u32 ccp_transmit(struct sock *sk)
{
	if (private_of(sk)->window.cwnd) /* else this is Fast Open, ahead of init */
		run(sk, ccp_on_transmit);
	return CCP_MIN_TSO_SEGS;
}

#ifdef CCP_HAS_TSO_SEGS
static u32 ccp_tso_segs(struct sock *sk, unsigned int mss)
{
	ccp_transmit(sk);
	return ccp_window_segments(&private_of(sk)->window, sk, mss);
}
#endif

static u32 ccp_ssthresh(struct sock *sk)
{
	return ccp_window_ssthresh(&private_of(sk)->window, tcp_sk(sk));
}

static u32 ccp_undo(struct sock *sk)
{
	return ccp_window_undo(&private_of(sk)->window, tcp_sk(sk));
}

static void ccp_set_state(struct sock *sk, u8 state)
{
	if (ccp_window_set_state(&private_of(sk)->window, tcp_sk(sk), state))
		run(sk, ccp_on_timeout);
}

static struct tcp_congestion_ops ccp_ops __read_mostly = {
	/* So that any user, and any namespace's default, may name it. */
	.flags = TCP_CONG_NON_RESTRICTED,
	.name = "ccp",
	.owner = THIS_MODULE,
	.init = ccp_init,
	.release = ccp_release,
	.cong_control = ccp_ack,
#ifdef CCP_HAS_TSO_SEGS
	.tso_segs = ccp_tso_segs,
#else
	.min_tso_segs = ccp_transmit,
#endif
	.ssthresh = ccp_ssthresh,
	.undo_cwnd = ccp_undo,
	.set_state = ccp_set_state,
};

static int __init ccp_load(void)
{
	int error;

	BUILD_BUG_ON(sizeof(struct ccp_private) > ICSK_CA_PRIV_SIZE);
	error = ccp_agents_start();
	if (error)
		return error;
	error = tcp_register_congestion_control(&ccp_ops);
	if (error)
		ccp_agents_stop();
	return error;
}

static void __exit ccp_unload(void)
{
	tcp_unregister_congestion_control(&ccp_ops);
	ccp_agents_stop();
	ccp_destroy_entries();
}

module_init(ccp_load);
module_exit(ccp_unload);
MODULE_DESCRIPTION("CCP datapath: TCP congestion control run by an agent in user space");
MODULE_LICENSE("Dual MIT/GPL");
