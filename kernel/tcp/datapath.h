/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What a datapath does for one TCP socket. A front end (bpf/, module/, user/) owns the memory,
 * calls the ccp_on_*() functions under the socket's lock, and provides what front_end.h lists.
 *
 *	          a lease, and the create is sent           the agent sets a program
 *	FALLBACK --------------------------------> KNOWN -----------------------------> PROGRAMMED
 *	    ^                                        |                                      |
 *	    |                                        +------> MEMBER of a job <-------------+
 *	    |                                      a join        |
 *	    +----------------------------------------------------+
 *	      from any state: a new agent; or, while it lasts, an expired lease
 *
 * A job's socket is *watched* from a tracepoint while it runs its host's congestion control, and is
 * *taken* only while its job is steered. It stays the same flow throughout.
 */
#ifndef CCP_DATAPATH_H
#define CCP_DATAPATH_H

#include "addresses.h"
#include "steering.h"

/* For this long after a lease, jobs are still followed, so that a late agent misses no burst. */
#define CCP_FOLLOW_US 3000000

CCP_INLINE void ccp_fill_create(const struct ccp_parts *p, struct ccp_create *msg)
{
	const struct tcp_sock *tp = ccp_tcp(p);
	const struct sock_common *common = &p->sk->__sk_common;

	__builtin_memset(msg, 0, sizeof(*msg));
	msg->header = (struct ccp_header){CCP_MSG_CREATE, sizeof(*msg), p->socket->flow.sid};
	msg->init_cwnd_bytes = ccp_min((u64)p->window->cwnd * tp->mss_cache, CCP_INFINITY);
	msg->mss = tp->mss_cache;
	ccp_read_addresses(p->sk, msg->src_ip6, msg->dst_ip6);
	msg->src_ip = msg->src_ip6[3];
	msg->dst_ip = msg->dst_ip6[3];
	/* Not skc_num, which is cleared before the socket is released. */
	msg->src_port = ((const struct inet_sock *)p->sk)->inet_sport;
	msg->dst_port = common->skc_dport;
}

/* Catches up with the agent. Returns whether its word holds. It only reads the kernel's socket. */
CCP_INLINE bool ccp_sync(const struct ccp_parts *p)
{
	const struct tcp_sock *tp = ccp_tcp(p);
	struct ccp_flow *flow;
	u32 epoch;

	if (!p->socket || !ccp_lease_holds(p->board, tp->tcp_mstamp))
		return false;
	flow = &p->socket->flow;
	epoch = READ_ONCE(p->board->epoch);
	if (flow->epoch != epoch) {
		ccp_flow_release(flow);
		if (!ccp_send_create(p))
			return false; /* and the next call tries again */
		if (p->socket->member.job)
			ccp_leave(p);
		flow->epoch = epoch;
		ccp_sampler_mark(&p->socket->sampler, tp);
		p->window->waiting = false;
		p->socket->member.acked = tp->bytes_acked; /* its job is credited from here on */
		p->socket->member.resent = tp->bytes_retrans;
	}
	ccp_flow_read_mail(flow, p->board, p->mailbox, tp->tcp_mstamp);
	return true;
}

/* Puts the socket in the job that it should be counted in, if any. Returns whether it left one. */
CCP_INLINE bool ccp_sync_member(const struct ccp_parts *p, bool leased)
{
	const struct ccp_flow *flow = &p->socket->flow;
	struct ccp_member *m = &p->socket->member;
	bool followed =
		leased ||
		(flow->epoch == READ_ONCE(p->board->epoch) &&
		 ccp_lease_holds(p->board, ccp_excess(ccp_tcp(p)->tcp_mstamp, CCP_FOLLOW_US)));
	bool leaves = m->job && (!followed || m->job != flow->job || m->transfer != flow->transfer);

	if (leaves)
		ccp_leave(p);
	if (followed) {
		m->job = flow->job;
		m->transfer = flow->transfer;
	} else {
		/* Credited later, these bytes would make that burst seem faster than its link. */
		m->acked = ccp_tcp(p)->bytes_acked + p->acking;
	}
	return leaves;
}

/* Steers the socket if it belongs to a job, and returns whether it does. */
CCP_INLINE bool ccp_serve_member(const struct ccp_parts *p, bool leased)
{
	if (!p->socket)
		return false;
	if (ccp_sync_member(p, leased)) {
		p->window->waiting = false;
		ccp_window_apply(p->window, p->sk, 0);
	}
	if (!p->socket->member.job) {
		ccp_unmark(p);
		return false;
	}
	ccp_steer(p, leased);
	return true;
}

CCP_INLINE void ccp_obey(const struct ccp_parts *p)
{
	const struct ccp_flow *flow = &p->socket->flow;

	/* After a timeout, TCP's collapsed window stands until an ACK shows the path is back. */
	if (flow->owns_cwnd && !p->window->timed_out)
		ccp_window_follow(p->window, (struct tcp_sock *)p->sk,
				  flow->machine.regs[CCP_REG_CWND]);
	ccp_window_apply(p->window, p->sk, flow->machine.regs[CCP_REG_RATE]);
}

CCP_INLINE void ccp_on_init(const struct ccp_parts *p)
{
	ccp_window_init(p->window, (struct tcp_sock *)p->sk);
	ccp_sync(p);
}

CCP_INLINE void ccp_on_ack(const struct ccp_parts *p)
{
	const struct tcp_sock *tp = ccp_tcp(p);
	bool timed_out = p->window->timed_out, leased;
	const struct ccp_program *program;
	enum ccp_outcome outcome;
	struct ccp_flow *flow;

	p->window->timed_out = false;
	ccp_window_on_ack(p->window, (struct tcp_sock *)p->sk,
			  p->socket && p->socket->flow.owns_cwnd);
	leased = ccp_sync(p);
	if (ccp_serve_member(p, leased))
		return;
	if (!leased || !p->socket->flow.program) {
		if (p->socket)
			ccp_sampler_mark(&p->socket->sampler, tp);
		ccp_window_apply(p->window, p->sk, 0);
		return;
	}

	flow = &p->socket->flow;
	ccp_sample(&p->socket->sampler, tp, flow->machine.regs);
	flow->machine.regs[CCP_REG_WAS_TIMEOUT] = timed_out;
	if (!flow->owns_cwnd)
		flow->machine.regs[CCP_REG_CWND] = (u64)p->window->cwnd * tp->mss_cache;
	outcome = ccp_flow_run(flow, p->board, tp->tcp_mstamp);
	ccp_obey(p);

	program = ccp_flow_program(flow, p->board);
	if (outcome == CCP_FAULTED)
		ccp_count_fault(p);
	else if (outcome == CCP_RAN_AND_REPORTS && ccp_send_report(p, program))
		ccp_machine_reported(&flow->machine, program);
}

/*
 * TCP is about to send. A segment books its wait at the rate in force when it leaves, so taking up
 * a new rate now, rather than at that segment's ACK, saves a waiting flow one whole wait. It also
 * lets an idle flow, which gets no ACKs, start at the rate last set.
 */
CCP_INLINE void ccp_on_transmit(const struct ccp_parts *p)
{
	const struct tcp_sock *tp = ccp_tcp(p);
	bool leased;
	u32 seq;

	if (!p->socket)
		return;
	seq = p->socket->flow.seq;
	leased = ccp_sync(p);
	if (ccp_serve_member(p, leased))
		return;
	if (!leased || !p->socket->flow.program) {
		if (p->socket->flow.program || p->socket->flow.seq != seq || p->window->pacing)
			ccp_window_apply(p->window, p->sk, 0);
		return;
	}
	if (p->socket->flow.seq != seq)
		ccp_obey(p);
	if (p->socket->flow.machine.regs[CCP_REG_RATE])
		ccp_window_outlast_silence(p->window, p->sk);
	/* Silence this long was the application's, and no part of any rate. */
	if (!tp->packets_out && !p->socket->flow.machine.regs[CCP_REG_BYTES_PENDING] &&
	    tp->tcp_mstamp - p->socket->flow.machine.regs[CCP_REG_NOW_US] > CCP_MIN_RATE_WINDOW_US)
		p->socket->sampler.window_us = 0;
}

CCP_INLINE bool ccp_is_watched(const struct ccp_socket *socket, const struct ccp_board *board)
{
	return socket && socket->watched_epoch && socket->watched_epoch == READ_ONCE(board->epoch);
}

/* A taken socket is followed by its own control, which TCP does not call once it has stalled. */
CCP_INLINE bool ccp_has_sends_to_watch(const struct sock *sk, const struct ccp_socket *socket)
{
	const struct tcp_sock *tp = (const struct tcp_sock *)sk;

	if (tp->snd_una == tp->write_seq && socket->flow.epoch == socket->watched_epoch)
		return false;
	return !socket->taken || ccp_is_stalled(sk);
}

/* Whether a watcher has work to do. */
CCP_INLINE bool ccp_needs_watch(const struct sock *sk, const struct ccp_socket *socket,
				const struct ccp_board *board)
{
	if (!ccp_is_watched(socket, board))
		return ccp_is_wanted(board, ccp_inode(sk));
	return ccp_has_sends_to_watch(sk, socket) ||
	       ccp_has_read((const struct tcp_sock *)sk, &socket->member);
}

/* TCP is about to read a packet's `ack`, or to retransmit. This changes nothing of the socket. */
CCP_INLINE void ccp_on_watch(struct ccp_parts *p, u32 ack)
{
	const struct tcp_sock *tp = ccp_tcp(p);
	u32 acking = ack - tp->snd_una <= tp->snd_nxt - tp->snd_una ? ack - tp->snd_una : 0;
	bool sends =
		!ccp_is_watched(p->socket, p->board) || ccp_has_sends_to_watch(p->sk, p->socket);
	bool leased = false;
	u64 rate;

	p->socket->watched_epoch = READ_ONCE(p->board->epoch);
	p->acking = acking;
	if (sends || !p->socket->taken) {
		leased = ccp_sync(p);
		ccp_sync_member(p, leased);
	}
	if (!sends || !p->socket->member.job) {
		ccp_note_read(p);
		return;
	}
	/* A watcher sees no send, so one ACK may cover a whole burst. First look from before it. */
	if (!p->socket->member.busy) {
		p->acking = 0;
		ccp_follow(p);
		p->acking = acking;
	}
	ccp_follow(p);
	ccp_note_read(p);
	/* Background traffic gives way to a job that is not steered, too. */
	rate = ccp_min(READ_ONCE(ccp_job_of(p)->plan.rate), CCP_MAX_RATE);
	if (leased && rate && p->socket->member.bulk && READ_ONCE(ccp_job_of(p)->plan.own_claim))
		ccp_take_turn(p, rate, tp->tcp_clock_cache);
}

/* A watched socket has gone back to another congestion control. The agent restores its mark. */
CCP_INLINE void ccp_on_hand_back(struct ccp_socket *socket)
{
	socket->taken = false;
	socket->member.own_dscp = socket->member.dscp = socket->member.class = 0;
}

/* The socket's memory is about to be freed. */
CCP_INLINE void ccp_on_release(const struct ccp_parts *p)
{
	if (p->socket->member.job)
		ccp_leave(p);
}

/* A member's next packet goes in the first class, so that no class starves. */
CCP_INLINE void ccp_on_timeout(const struct ccp_parts *p)
{
	if (p->socket && p->socket->member.job && p->socket->member.class)
		ccp_mark(p);
}

#endif
