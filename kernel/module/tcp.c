// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The congestion control "ccp". It owns the memory that ../tcp/datapath.h needs. */
#include <linux/module.h>
#include <linux/version.h>
#include <net/ipv6.h>

#include "agent.h"
#include "flows.h"
#include "probes.h"
#include "../tcp/datapath.h"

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

CCP_INLINE void ccp_send_claim(const struct ccp_parts *p, struct ccp_claim_message *message)
{
	ccp_agent_send_claim(ccp_agent_of(sock_net(p->sk)), &message->header);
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

static struct ccp_window *window_of(const struct sock *sk)
{
	return inet_csk_ca(sk);
}

/* Under rcu_read_lock(). Without memory the flow is left as it is, and its next ACK tries again. */
static void find_parts(struct ccp_parts *p, struct ccp_entry *entry)
{
	if (!entry && !(1 << p->sk->sk_state & (TCPF_LISTEN | TCPF_CLOSE)) &&
	    ccp_lease_holds(p->board, tcp_sk(p->sk)->tcp_mstamp))
		entry = ccp_add_entry(p->sk);
	if (entry) {
		p->socket = &entry->socket;
		p->mailbox = &entry->mailbox;
	}
}

static struct ccp_board *board_of(const struct sock *sk)
{
	return rcu_dereference(ccp_agent_of(sock_net(sk))->board);
}

/* A socket gets its entry only once there is an agent to tell. */
static void run(struct sock *sk, void (*hook)(const struct ccp_parts *p))
{
	struct ccp_parts p = {.sk = sk, .window = window_of(sk)};

	rcu_read_lock();
	p.board = board_of(sk);
	if (!p.board || !ccp_lease_holds(p.board, tcp_sk(sk)->tcp_mstamp))
		ccp_agent_look_for(ccp_agent_of(sock_net(sk)));
	if (p.board)
		find_parts(&p, ccp_entry_of(sk));
	if (p.socket)
		p.socket->taken = true;
	hook(&p);
	rcu_read_unlock();
}

static void forget(struct sock *sk, struct ccp_entry *entry)
{
	struct ccp_board *board = board_of(sk);

	if (board)
		ccp_on_release(&(struct ccp_parts){sk, NULL, &entry->socket, board});
	if (board && entry->socket.flow.epoch == READ_ONCE(board->epoch))
		ccp_agent_send_close(ccp_agent_of(sock_net(sk)), entry->socket.flow.sid);
	ccp_remove_entry(entry);
}

static void watch(struct sock *sk, u32 ack)
{
	struct ccp_window unused = {};
	struct ccp_parts p = {.sk = sk, .window = &unused};
	struct ccp_entry *entry;

	rcu_read_lock();
	p.board = board_of(sk);
	entry = p.board ? ccp_entry_of(sk) : NULL;
	if (p.board && ccp_needs_watch(sk, entry ? &entry->socket : NULL, p.board))
		find_parts(&p, entry);
	if (p.socket)
		ccp_on_watch(&p, ack);
	rcu_read_unlock();
}

static void watch_ack(void *data, struct sock *sk, struct sk_buff *skb)
{
	watch(sk, TCP_SKB_CB(skb)->ack_seq);
}

#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 17, 0)
static void watch_loss(void *data, const struct sock *sk, const struct sk_buff *skb, int error)
#else
static void watch_loss(void *data, const struct sock *sk, const struct sk_buff *skb)
#endif
{
	watch((struct sock *)sk, tcp_sk(sk)->snd_una);
}

/* Not at the socket's destruction: a forked process may hold one that was reset for any time. */
static void watch_end(void *data, const struct sock *sk, const int old_state, const int state)
{
	struct ccp_entry *entry;

	rcu_read_lock();
	entry = state == TCP_CLOSE ? ccp_entry_of(sk) : NULL;
	if (entry)
		forget((struct sock *)sk, entry);
	rcu_read_unlock();
}

/* The end comes first, so that no socket is followed whose end would go unseen. */
static struct ccp_probe probes[] = {
	{"inet_sock_set_state", watch_end},
	{"tcp_probe", watch_ack},
	{"tcp_retransmit_skb", watch_loss},
};

static void ccp_release(struct sock *sk)
{
	struct ccp_board *board;
	struct ccp_entry *entry;

	rcu_read_lock();
	board = board_of(sk);
	entry = ccp_entry_of(sk);
	if (entry && board && ccp_is_watched(&entry->socket, board))
		ccp_on_hand_back(&entry->socket);
	else if (entry)
		forget(sk, entry);
	rcu_read_unlock();
	ccp_window_stop_pacing(window_of(sk), sk);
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
	if (window_of(sk)->cwnd) /* else this is the SYN's ACK, ahead of init */
		run(sk, ccp_on_ack);
}

/* The one hook that TCP calls before it sends. */
static u32 ccp_transmit(struct sock *sk)
{
	if (window_of(sk)->cwnd) /* else this is Fast Open, ahead of init */
		run(sk, ccp_on_transmit);
	return CCP_MIN_TSO_SEGS;
}

#ifdef CCP_HAS_TSO_SEGS
static u32 ccp_tso_segs(struct sock *sk, unsigned int mss)
{
	ccp_transmit(sk);
	return ccp_window_segments(window_of(sk), sk, mss);
}
#endif

static u32 ccp_ssthresh(struct sock *sk)
{
	return ccp_window_ssthresh(window_of(sk), tcp_sk(sk));
}

static u32 ccp_undo(struct sock *sk)
{
	return ccp_window_undo(window_of(sk), tcp_sk(sk));
}

static void ccp_set_state(struct sock *sk, u8 state)
{
	if (ccp_window_set_state(window_of(sk), tcp_sk(sk), state))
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

static void stop(void)
{
	ccp_detach_probes(probes, ARRAY_SIZE(probes));
	ccp_agents_stop();
	ccp_destroy_entries();
}

static int __init ccp_load(void)
{
	int error;

	BUILD_BUG_ON(sizeof(struct ccp_window) > ICSK_CA_PRIV_SIZE);
	error = ccp_agents_start();
	if (error)
		return error;
	error = ccp_attach_probes(probes, ARRAY_SIZE(probes))
			?: tcp_register_congestion_control(&ccp_ops);
	if (error)
		stop();
	return error;
}

static void __exit ccp_unload(void)
{
	tcp_unregister_congestion_control(&ccp_ops);
	stop();
}

module_init(ccp_load);
module_exit(ccp_unload);
MODULE_DESCRIPTION("CCP datapath: TCP congestion control run by an agent in user space");
MODULE_LICENSE("Dual MIT/GPL");
