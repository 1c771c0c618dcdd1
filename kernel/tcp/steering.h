/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Turns a job's plan and its transfer's grant into a socket's window, pacing rate and class. */
#ifndef CCP_STEERING_H
#define CCP_STEERING_H

#include "../ccp/claims.h"
#include "classes.h"

/*
 * A socket that waits keeps two packets in flight, so that its own ACKs wake it. They come faster
 * as the queue drains, so it also takes up what the job in front leaves unused.
 */
#define CCP_WAITING_CWND 2
/* A job with so many sockets that those would be over 1/8 of its window is paced at 1/8. */
#define CCP_TRICKLE_SHIFT 3

CCP_INLINE u64 ccp_share(u64 total, const u64 *sockets)
{
	return ccp_max(ccp_div(total, ccp_max(READ_ONCE(*sockets), 1)), 1);
}

/* Returns the job's speed. */
CCP_INLINE u32 ccp_take_turn(const struct ccp_parts *p, u64 rate, u64 now_ns)
{
	struct ccp_job *job = ccp_job_of(p);
	u32 number = READ_ONCE(job->plan.own_claim) % CCP_MAX_CLAIMS;
	struct ccp_claim_message msg = {{CCP_MSG_CLAIM, sizeof(msg), number}};

	if (ccp_decide(p->board->claims, job, &p->board->claims[number], rate, now_ns)) {
		msg.claim = p->board->claims[number].claim;
		ccp_send_claim(p, &msg);
	}
	return job->speed;
}

CCP_INLINE void ccp_limit_window(const struct ccp_parts *p, u64 packets)
{
	struct tcp_sock *tp = (struct tcp_sock *)p->sk;

	tp->snd_cwnd = ccp_min(tp->snd_cwnd, packets);
}

/*
 * A job's busy sockets split two round trips and a short queue: more would put a burst where no
 * later decision can reach it. In a queue that others keep long, they may have what carries three
 * quarters of the rate. In one of their own making, that is less than they have. A transfer that
 * has finished keeps its part of that, since the others may all cross one link and overfill it.
 */
CCP_INLINE u64 ccp_allowed_packets(const struct ccp_parts *p, u64 rate)
{
	const struct ccp_job *job = ccp_job_of(p);
	const struct ccp_transfer *transfer = ccp_transfer_of(p);
	/* A socket that was taken in a full queue may not have seen an empty one since. TCP has. */
	u64 least_rtt_us = ccp_min(p->window->min_rtt_us, ccp_tcp(p)->rtt_min.s[0].v);
	u64 transfer_ns = ccp_share(750ULL * ccp_srtt_us(ccp_tcp(p)), &job->most_busy_sockets) *
			  READ_ONCE(transfer->most_busy_sockets);
	u64 span_ns =
		ccp_max(ccp_share(2000 * least_rtt_us + job->plan.queue_ns, &job->busy_sockets),
			ccp_share(transfer_ns, &transfer->busy_sockets));
	u64 bytes = ccp_bytes_in(ccp_min(span_ns, CCP_MAX_SPAN_US * 1000ULL), rate);

	return ccp_div(bytes, ccp_tcp(p)->mss_cache ?: 1);
}

CCP_INLINE void ccp_run_under(const struct ccp_parts *p, u64 ceiling)
{
	ccp_window_apply(p->window, p->sk, ceiling);
	if (ceiling)
		ccp_window_outlast_silence(p->window, p->sk);
}

CCP_INLINE void ccp_run_at(const struct ccp_parts *p, u64 rate, u32 speed)
{
	u64 trickle = rate >> CCP_TRICKLE_SHIFT,
	    least = speed ? CCP_MIN_PACED_CWND : CCP_WAITING_CWND;
	bool is_paced = !speed && ccp_allowed_packets(p, trickle) < CCP_WAITING_CWND;

	p->window->waiting = speed < CCP_WAITING_SPEED;
	ccp_window_apply(p->window, p->sk,
			 is_paced ? ccp_share(trickle, &ccp_job_of(p)->busy_sockets) : 0);
	ccp_limit_window(p, ccp_max(ccp_allowed_packets(p, rate * speed / CCP_WHOLE), least));
}

/* A message that fits the queue waits for no turn, unless it is a part of a long burst. */
CCP_INLINE bool ccp_has_short_message(const struct ccp_parts *p, u64 rate)
{
	const struct ccp_member *m = &p->socket->member;
	const struct ccp_job *job = ccp_job_of(p);
	u64 queue = ccp_bytes_in(job->plan.queue_ns, rate);

	return !job->plan.is_background && job->expected.usual <= 2 * queue &&
	       m->acked - m->message_from + m->unsent + m->in_flight <= queue;
}

/* Without a lease it has neither plan nor grant, and is only followed. */
CCP_INLINE void ccp_steer(const struct ccp_parts *p, bool leased)
{
	struct ccp_member *m = &p->socket->member;
	struct ccp_transfer *transfer = ccp_transfer_of(p);
	const struct ccp_plan *plan = &ccp_job_of(p)->plan;
	u64 rate = leased ? ccp_min(READ_ONCE(plan->rate), CCP_MAX_RATE) : 0, ceiling;
	u32 speed = CCP_WHOLE;

	ccp_follow(p);
	ceiling = leased && m->bulk ? READ_ONCE(transfer->grant.rate) : 0;
	if (rate && m->bulk)
		speed = ccp_take_turn(p, rate, ccp_tcp(p)->tcp_clock_cache);
	if (rate && m->bulk && !ccp_has_short_message(p, rate) &&
	    (plan->rival_count || plan->class_count)) {
		ccp_run_at(p, rate, m->busy ? speed : CCP_WHOLE);
	} else {
		p->window->waiting = ceiling && transfer->grant.waiting;
		ccp_run_under(p, ceiling ? ccp_share(ceiling, &transfer->busy_sockets) : 0);
	}
	if (!rate || !plan->class_count)
		ccp_unmark(p);
	else
		ccp_mark(p);
}

#endif
