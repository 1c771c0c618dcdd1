/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The law by which jobs take turns.
 *
 *	allowance = the least, over the job's contended links, of
 *	            (the link's rate - the rates of better claims on it)
 *	priority  = remaining_weight * (time to its goal) - (its lag, beyond the free lag)
 *
 * The lower priority is the better. Short bursts go first, which is what gains time. A job's *lag*
 * is how far it has lately fallen behind its fair share of the links, so none keeps losing.
 * A small one is free, since jobs can only slide into phases that suit both if one falls behind.
 *
 * A job that sends posts a *claim* on the board, and relays copy it to the boards of the hosts that
 * it meets. A claim runs out unless it is renewed, so whatever fails, jobs soon share as under TCP.
 * All hosts of a job take its priority from one of them, its leader. A job that has been held back
 * for a second goes first, whatever its plan says.
 *
 * Rates are counted as shares of a link, and the allowance as the job's *speed*: the share that it
 * gets of what it could use. Times are nanoseconds, and multiples of the plan's queue time.
 */
#ifndef CCP_CLAIMS_H
#define CCP_CLAIMS_H

#include "forecast.h"

/* A claim is renewed after a quarter of the time that its bytes take, within these bounds. */
#define CCP_MIN_RENEWAL_QUEUES 1
#define CCP_MAX_RENEWAL_QUEUES 8
/* A job counts as waiting below this speed. */
#define CCP_WAITING_SPEED (CCP_WHOLE / 4)
/* Its priority is then worse by this much, so that two of like priority do not swap at each ACK. */
#define CCP_WAITING_QUEUES 2
/* Below a speed of 1/16 a job runs up a debt, and at this much it goes first until that is paid. */
#define CCP_LEAST_SPEED (CCP_WHOLE / 16)
#define CCP_MAX_DEBT_NS 1000000000LL
/*
 * A lag fades in 2.1 s, or in eight of the job's bursts, so that no newcomer waits long for old
 * debts. But whatever fades is a lasting loss, so a plan may keep 0.75 s of it 16 times as long.
 */
#define CCP_KEPT_LAG_NS 750000000LL
#define CCP_KEPT_SHIFT 4
#define CCP_MIN_MEMORY_NS (1ULL << 31)
#define CCP_MEMORY_BURSTS 8
/* A burst that runs past its goal is expected to last as long again, but at most 0.27 s. */
#define CCP_MAX_OVERRUN_NS (1ULL << 28)
/* Times are cut to 9 minutes and weights to 4,096, so that every priority is well within 2^60. */
#define CCP_MAX_TIME_NS (1ULL << 39)
#define CCP_MAX_WEIGHT (1U << 22)
#define CCP_FIRST_PRIORITY (-(1LL << 60))

/* `rate` is not 0. Beyond 17 GB, the product would not fit in 64 bits. */
CCP_INLINE u64 ccp_time_ns(u64 bytes, u64 rate)
{
	u64 ns = bytes >> 34 ? ccp_min(ccp_div(bytes, rate), 1000) * 1000000000
			     : ccp_div(bytes * 1000000000, rate);

	return ccp_min(ns, CCP_MAX_TIME_NS);
}

/* At a rate of at most CCP_MAX_RATE, and in at most CCP_MAX_SPAN_US. */
CCP_INLINE u64 ccp_bytes_in(u64 span_ns, u64 rate)
{
	return ccp_div(ccp_div(rate, 1000) * span_ns, 1000000);
}

/* eBPF cannot divide a signed number. */
CCP_INLINE s64 ccp_weigh(s64 ns, s64 weight)
{
	return ns * weight >> CCP_WEIGHT_SHIFT;
}

/* NULL if it has run out. Otherwise, it gives the priority that it has by now. 0 is no claim. */
CCP_INLINE const struct ccp_claim *ccp_read_claim(const struct ccp_posted_claim *claims, u32 number,
						  u64 now_ns, s64 *priority)
{
	const struct ccp_posted_claim *posted = &claims[number % CCP_MAX_CLAIMS];
	u64 age_ns = ccp_excess(now_ns, READ_ONCE(posted->at_ns));

	if (!number || age_ns >= READ_ONCE(posted->claim.lasts_ns))
		return NULL;
	*priority =
		(u64)READ_ONCE(posted->claim.priority_ns) - ccp_weigh(age_ns, posted->claim.fall);
	return &posted->claim;
}

struct ccp_contest {
	const struct ccp_posted_claim *claims;
	const struct ccp_plan *plan;
	u64 now_ns;
	s64 priority;
	u64 taken,
		wanted; /* of the link whose rivals are being read: by better claims, and by all */
	u64 speed, fair_speed;
};

static long ccp_meet_rival(u64 i, void *context)
{
	struct ccp_contest *c = context;
	const struct ccp_rival *rival = &c->plan->rivals[i % CCP_MAX_RIVALS];
	u64 own_share = READ_ONCE(rival->own_share);
	s64 theirs = 0;
	const struct ccp_claim *claim = ccp_read_claim(c->claims, rival->claim, c->now_ns, &theirs);

	if (claim) {
		c->wanted += rival->weighted_share;
		if (theirs < c->priority || (theirs == c->priority && rival->wins_ties))
			c->taken += (u64)rival->share * claim->speed / CCP_WHOLE;
	}
	if (own_share) {
		c->speed = ccp_min(c->speed,
				   ccp_div(ccp_excess(CCP_WHOLE, c->taken) * CCP_WHOLE, own_share));
		c->fair_speed = ccp_min(c->fair_speed,
					ccp_div(CCP_WHOLE * CCP_WHOLE, own_share + c->wanted));
		c->taken = c->wanted = 0;
	}
	return 0;
}

/* What is left of `ns` beyond `free_ns` either way. */
CCP_INLINE s64 ccp_beyond(s64 ns, s64 free_ns)
{
	return ns > free_ns ? ns - free_ns : ns < -free_ns ? ns + free_ns : 0;
}

/* Books the time since the job's last decision, at the speeds that it has had and been due. */
CCP_INLINE void ccp_book_time(struct ccp_job *job, u64 rate, u64 now_ns)
{
	u64 memory_ns = ccp_max(CCP_MIN_MEMORY_NS,
				CCP_MEMORY_BURSTS * ccp_time_ns(job->expected.usual, rate));
	u64 idle_ns = ccp_min(ccp_excess(now_ns, READ_ONCE(job->decided_ns)), CCP_MAX_TIME_NS);
	u64 since_ns = ccp_min(idle_ns, CCP_MIN_MEMORY_NS),
	    fading = ccp_div(idle_ns << 20, memory_ns);
	s64 beyond_ns = ccp_beyond(job->lag_ns, job->plan.keeps_lag ? CCP_KEPT_LAG_NS : 0);
	s64 kept_ns = job->lag_ns - beyond_ns;

	WRITE_ONCE(job->decided_ns, now_ns);
	job->lag_ns -= beyond_ns * (s64)ccp_min(fading, 1 << 20) >> 20;
	job->lag_ns -=
		kept_ns * (s64)ccp_min(fading, 1 << 20 << CCP_KEPT_SHIFT) >> 20 >> CCP_KEPT_SHIFT;
	job->lag_ns += (s64)since_ns * ((s64)job->fair_speed - job->speed) >> CCP_WHOLE_SHIFT;
	job->debt_ns = ccp_min(
		ccp_excess(job->debt_ns + since_ns, since_ns * job->speed / CCP_LEAST_SPEED),
		CCP_MAX_DEBT_NS);
	if (job->debt_ns == CCP_MAX_DEBT_NS || !job->debt_ns)
		job->is_overdue = job->debt_ns != 0;
}

CCP_INLINE s64 ccp_counted_lag_ns(const struct ccp_job *job)
{
	return ccp_beyond(job->lag_ns, job->plan.free_lag_ns);
}

/* By this host's own bytes. Jobs that never pause differ only in lag, and so share by weight. */
CCP_INLINE s64 ccp_own_priority(const struct ccp_job *job, u64 delivered, u64 rate)
{
	const struct ccp_plan *plan = &job->plan;
	u64 goal = job->expected.goal, unsent = READ_ONCE(job->unsent);
	u64 left_ns = ccp_time_ns(
		ccp_max(goal > delivered ? goal - delivered : delivered - goal, unsent), rate);

	if (plan->is_background)
		return -CCP_FIRST_PRIORITY;
	left_ns = ccp_weigh(left_ns, ccp_min(plan->remaining_weight, CCP_MAX_WEIGHT));
	if (goal <= delivered)
		left_ns = ccp_min(left_ns, CCP_MAX_OVERRUN_NS);
	if (job->speed < CCP_WAITING_SPEED)
		left_ns += CCP_WAITING_QUEUES * (u64)plan->queue_ns;
	return left_ns - ccp_counted_lag_ns(job);
}

CCP_INLINE s64 ccp_priority(const struct ccp_posted_claim *claims, const struct ccp_job *job,
			    u64 delivered, u64 rate, u64 now_ns)
{
	s64 priority = 0;

	if (job->is_overdue)
		return CCP_FIRST_PRIORITY;
	if (ccp_read_claim(claims, READ_ONCE(job->plan.leader_claim), now_ns, &priority))
		return priority;
	return ccp_own_priority(job, delivered, rate);
}

CCP_INLINE s16 ccp_fall(const struct ccp_job *job, bool nears_goal)
{
	s64 by_bytes =
		nears_goal * ccp_min(job->plan.remaining_weight, CCP_MAX_WEIGHT) * job->speed;
	s64 by_lag = CCP_WEIGHT_ONE * ((s64)job->fair_speed - job->speed);
	s64 fall = (by_bytes + (ccp_counted_lag_ns(job) ? by_lag : 0)) >> CCP_WHOLE_SHIFT;

	return fall > 32767 ? 32767 : fall < -32767 ? -32767 : fall;
}

/*
 * A job claims the link for the bytes that its sockets hold. The claim ends with half a queue left,
 * so that the link does not idle afterwards. Held for bytes that are only expected, it would idle.
 */
CCP_INLINE bool ccp_post_claim(const struct ccp_plan *plan, struct ccp_posted_claim *posted,
			       struct ccp_claim claim, u64 held_ns, bool has_changed, u64 now_ns)
{
	u64 left_ns = ccp_excess(posted->at_ns + posted->claim.lasts_ns, now_ns),
	    queue_ns = plan->queue_ns;
	u64 renewal_ns = ccp_min(ccp_max(held_ns / 4, CCP_MIN_RENEWAL_QUEUES * queue_ns),
				 CCP_MAX_RENEWAL_QUEUES * queue_ns);

	if (held_ns > queue_ns / 2) {
		claim.lasts_ns =
			ccp_min(renewal_ns * 5 / 2, CCP_INFINITY); /* past a lost renewal */
		has_changed |= left_ns <= posted->claim.lasts_ns * 3ULL / 5;
	} else {
		has_changed = left_ns != 0;
	}
	if (!READ_ONCE(plan->own_claim) || !has_changed)
		return false;
	*posted = (struct ccp_posted_claim){claim, now_ns};
	return true;
}

/* Sets the job's speeds by the claims that stand. */
CCP_INLINE void ccp_contend(const struct ccp_posted_claim *claims, struct ccp_job *job,
			    s64 priority, bool is_busy, u64 now_ns)
{
	struct ccp_contest c = {claims,	  &job->plan,	      now_ns,
				priority, .speed = CCP_WHOLE, .fair_speed = CCP_WHOLE};

	if (is_busy && !job->is_overdue)
		ccp_loop(ccp_min(READ_ONCE(job->plan.rival_count), CCP_MAX_RIVALS), ccp_meet_rival,
			 &c);
	job->speed = ccp_min(c.speed, CCP_WHOLE);
	job->fair_speed = ccp_min(c.fair_speed, CCP_WHOLE);
}

/*
 * Sets the job's speed, for each ACK and each chance to send. Returns whether `own` has a new claim
 * for the relay. `rate` is not 0.
 */
CCP_INLINE bool ccp_decide(const struct ccp_posted_claim *claims, struct ccp_job *job,
			   struct ccp_posted_claim *own, u64 rate, u64 now_ns)
{
	u64 delivered = ccp_delivered_of_burst(job);
	u64 held = READ_ONCE(job->unsent) + READ_ONCE(job->in_flight);
	u32 speed_before = job->speed;
	bool was_overdue = job->is_overdue, has_changed;
	struct ccp_claim claim = {};

	ccp_book_time(job, rate, now_ns);
	claim.priority_ns = ccp_priority(claims, job, delivered, rate, now_ns);
	ccp_contend(claims, job, claim.priority_ns, READ_ONCE(job->busy_sockets), now_ns);

	has_changed = speed_before != job->speed || was_overdue != job->is_overdue;
	if (has_changed)
		claim.priority_ns = ccp_priority(claims, job, delivered, rate, now_ns);
	claim.fall = ccp_fall(job, job->expected.goal > delivered);
	claim.speed = job->speed;
	return ccp_post_claim(&job->plan, own, claim, ccp_time_ns(held, rate), has_changed, now_ns);
}

#endif
