/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Turns a job's plan and its transfer's grant into a socket's window, pacing rate and class. */
#ifndef CCP_STEERING_H
#define CCP_STEERING_H

#include "classes.h"
#include "turns.h"

/*
 * Nothing can wake a socket but its own ACKs and timers. So one that waits keeps sending: its job
 * at 1/32 of its rate, and each socket two packets at least this often.
 */
#define CCP_TRICKLE_SHIFT 5
#define CCP_MAX_SLEEP_US 2000
/*
 * What a job may keep in queues, where no later decision can reach it: this long at its rate, but
 * at least one whole segment. Less would let the link idle whenever an ACK is late.
 */
#define CCP_QUEUE_US 1250
#define CCP_MIN_QUEUE_BYTES 65536

CCP_INLINE u64 ccp_share(u64 total, const u64 *sockets)
{
	return ccp_max(ccp_div(total, ccp_max(READ_ONCE(*sockets), 1)), 1);
}

CCP_INLINE void ccp_limit_window(const struct ccp_parts *p, u64 packets)
{
	struct tcp_sock *tp = (struct tcp_sock *)p->sk;

	tp->snd_cwnd = ccp_min(tp->snd_cwnd, packets);
}

/*
 * The job's busy sockets split two round trips and a short queue. Where only the NIC's queue
 * counts, what has left the NIC comes on top, within reason: its ACKs may wait behind a rival.
 */
CCP_INLINE void ccp_limit_queue(const struct ccp_parts *p, u64 rate, bool only_nic)
{
	u64 span_us = ccp_min(2ULL * p->window->min_rtt_us + CCP_QUEUE_US, CCP_MAX_SPAN_US);
	u64 total = ccp_max(ccp_div(rate * span_us, 1000000), CCP_MIN_QUEUE_BYTES);
	u64 bytes = ccp_share(total, &ccp_job_of(p)->busy_sockets);

	if (only_nic)
		bytes += ccp_min(ccp_excess(p->socket->member.in_flight, ccp_bytes_in_nic(p->sk)),
				 3 * bytes);
	ccp_limit_window(p,
			 ccp_max(ccp_div(bytes, ccp_tcp(p)->mss_cache ?: 1), CCP_MIN_PACED_CWND));
}

CCP_INLINE void ccp_run_under(const struct ccp_parts *p, u64 ceiling)
{
	ccp_window_apply(p->window, p->sk, ceiling);
	if (ceiling)
		ccp_window_outlast_silence(p->window, p->sk);
}

CCP_INLINE void ccp_wait(const struct ccp_parts *p, u32 mode, u64 rate, u64 ceiling)
{
	u64 trickle = ccp_share(rate >> CCP_TRICKLE_SHIFT, &ccp_job_of(p)->busy_sockets);

	p->window->waiting = true;
	if (mode == CCP_MODE_YIELD) {
		ccp_window_apply(p->window, p->sk, ccp_min(trickle, ceiling ?: trickle));
		return;
	}
	/* Small segments, since each books its whole wait when it leaves. */
	trickle =
		ccp_max(trickle, ccp_min(2ULL * ccp_tcp(p)->mss_cache * 1000000 / CCP_MAX_SLEEP_US,
					 ccp_share(rate / 4, &ccp_job_of(p)->busy_sockets)));
	ccp_window_apply(p->window, p->sk, trickle);
	ccp_limit_window(p, CCP_MIN_PACED_CWND);
}

/* Without a lease it has neither plan nor grant, and is only followed. */
CCP_INLINE void ccp_steer(const struct ccp_parts *p, bool leased)
{
	struct ccp_member *m = &p->socket->member;
	struct ccp_transfer *transfer = ccp_transfer_of(p);
	struct ccp_job *job = ccp_job_of(p);
	u64 now_us = ccp_tcp(p)->tcp_mstamp, acked = m->acked, new_bytes = ccp_follow(p);
	u64 delivered;
	u64 rate = leased ? ccp_min(READ_ONCE(job->plan.rate), CCP_MAX_RATE) : 0;
	u64 ceiling = leased && m->bulk ? READ_ONCE(transfer->grant.rate) : 0;
	u32 mode = rate ? READ_ONCE(job->plan.mode) : CCP_MODE_FOLLOW;
	s64 rank_us = CCP_LAST_RANK - (mode != CCP_MODE_YIELD);

	if (ceiling)
		ceiling = ccp_share(ceiling, &transfer->busy_sockets);
	p->window->waiting = ceiling && transfer->grant.waiting;
	if (mode != CCP_MODE_CLASSES)
		ccp_unmark(p);
	if (!rate) {
		ccp_run_under(p, ceiling);
		return;
	}

	delivered = ccp_delivered_of_burst(job);
	if (mode == CCP_MODE_TURNS || mode == CCP_MODE_CLASSES)
		rank_us = ccp_rank_us(job, delivered, rate, now_us);
	WRITE_ONCE(job->rank_us, rank_us);
	if (m->bulk)
		ccp_claim_nic(p->board, job, new_bytes, ccp_has_more(job, delivered), rate, now_us);

	if (m->bulk && m->busy && (mode == CCP_MODE_TURNS || mode == CCP_MODE_YIELD) &&
	    ccp_must_wait(p, now_us)) {
		ccp_wait(p, mode, rate, ceiling);
		return;
	}
	ccp_run_under(p, ceiling);
	if (m->bulk && mode != CCP_MODE_FOLLOW)
		ccp_limit_queue(p, rate, mode != CCP_MODE_CLASSES);
	if (mode != CCP_MODE_CLASSES)
		return;
	if (m->busy)
		ccp_count_class_usage(p, m->acked - acked, now_us);
	if (ccp_mark(p, rank_us, now_us))
		ccp_limit_window(p, 1);
}

#endif
