/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The fallback: CUBIC (RFC 9438), in whole segments.
 *
 *	W(t) = C (t - K)^3 + w_max	the curve since the last loss, with C = 0.4 and t in seconds
 *	cwnd = max(W, w_reno)		never slower than Reno would be
 *	on loss: cwnd *= 0.7
 *	before the first loss: at least 5% more each round trip, as in Linux
 *
 * The kernel's own Cubic cannot be borrowed: it is not exported to modules, and it keeps its window
 * in snd_cwnd, which we need for the ceiling.
 */
#ifndef CCP_CUBIC_H
#define CCP_CUBIC_H

#include "../ccp/platform.h"

/* 1 / C, in ms^3 per segment. */
#define CUBIC_MS3_PER_SEGMENT 2500000000ULL
/* Keeps (t - K)^3 within 2^60. It is 17 minutes. */
#define CUBIC_MAX_MS (1U << 20)
/* Keeps K below that, and the credits within 32 bits. It is 24 GB of 1,448-byte segments. */
#define CUBIC_MAX_CWND (1U << 24)

struct ccp_cubic {
	u64 elapsed_us; /* t: time on the curve, without idle time */
	u32 last_growth_us;
	u32 cwnd;
	u32 cwnd_before_loss;
	u32 w_max;
	u32 w_reno; /* 0: no curve is under way */
	u32 k_ms;
	u32 credit, reno_credit; /* towards the next segment of cwnd and of w_reno */
};

/* For x below 2^60. Branch-free, since the verifier would walk all 2^20 paths. */
CCP_INLINE u32 ccp_cube_root(u64 x)
{
	u64 root = 0;
	int bit;

	for (bit = 19; bit >= 0; bit--) {
		u64 guess = root | 1ULL << bit;
		u64 excess = guess * guess * guess - x - 1;

		ccp_opaque(excess);
		root |= excess >> 63 << bit;
	}
	return root;
}

/* Carries on from a window that something else has set. */
CCP_INLINE void ccp_cubic_restart(struct ccp_cubic *cubic, u32 cwnd)
{
	cubic->cwnd = ccp_min(cwnd, CUBIC_MAX_CWND);
	cubic->w_reno = 0;
}

/* Returns the new slow-start threshold. `in_use` is the window that met the loss. */
CCP_INLINE u32 ccp_cubic_on_loss(struct ccp_cubic *cubic, u32 in_use)
{
	cubic->cwnd_before_loss = cubic->cwnd;
	/* Fast convergence: a flow that is losing ground makes room sooner. */
	cubic->w_max = in_use < cubic->w_max ? in_use * 17 / 20 : in_use;
	ccp_cubic_restart(cubic, ccp_max(in_use * 7 / 10, 2));
	return cubic->cwnd;
}

CCP_INLINE u64 ccp_cubic_target(const struct ccp_cubic *cubic, u32 rtt_us)
{
	u64 t_ms = ccp_div(cubic->elapsed_us + rtt_us, 1000);
	u64 d_ms =
		ccp_min(t_ms > cubic->k_ms ? t_ms - cubic->k_ms : cubic->k_ms - t_ms, CUBIC_MAX_MS);
	u64 rise = ccp_div(d_ms * d_ms * d_ms, CUBIC_MS3_PER_SEGMENT);
	u64 w = t_ms > cubic->k_ms ? cubic->w_max + rise
				   : cubic->w_max - ccp_min(rise, cubic->w_max);
	/* Or a flow whose slow start met another's queue would keep a small share for seconds. */
	u64 least = cubic->cwnd + (cubic->cwnd_before_loss ? 0 : cubic->cwnd / 20);

	return ccp_min(ccp_max(w, least), cubic->cwnd * 3 / 2);
}

/* For an ACK of `acked` segments, while the window is what limits the flow. */
CCP_INLINE void ccp_cubic_grow(struct ccp_cubic *cubic, u32 acked, u32 ssthresh, u32 rtt_us,
			       u32 now_us)
{
	u64 cwnd = ccp_max(cubic->cwnd, 1), credit, steps;

	if (cwnd < ssthresh) {
		ccp_cubic_restart(cubic, ccp_min(cwnd + acked, ssthresh));
		return;
	}
	if (!cubic->w_reno) {
		cubic->w_reno = cwnd;
		cubic->w_max = ccp_max(cubic->w_max, cwnd);
		cubic->k_ms = ccp_cube_root((cubic->w_max - cwnd) * CUBIC_MS3_PER_SEGMENT);
		cubic->elapsed_us = cubic->credit = cubic->reno_credit = 0;
		cubic->last_growth_us = now_us;
	}
	/* A longer wait for an ACK than this was idle time, which proves nothing about the path. */
	cubic->elapsed_us += ccp_min(now_us - cubic->last_growth_us, 2ULL * rtt_us);
	cubic->last_growth_us = now_us;

	/* With a 0.7 decrease, 9/17 of a segment per round trip matches Reno's mean rate. */
	credit = cubic->reno_credit + 9ULL * acked;
	steps = ccp_div(credit, 17 * cwnd);
	cubic->reno_credit = credit - steps * 17 * cwnd;
	cubic->w_reno += steps;

	credit = cubic->credit + acked * (ccp_cubic_target(cubic, rtt_us) - cwnd);
	steps = ccp_div(credit, cwnd);
	cubic->credit = credit - steps * cwnd;
	cubic->cwnd = ccp_min(ccp_max(cwnd + steps, cubic->w_reno), CUBIC_MAX_CWND);
}

#endif
