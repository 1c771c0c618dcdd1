/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Turns a TCP socket's counters into the machine's primitives.
 *
 * It uses no struct rate_sample. That one counts packets, not bytes, is noisy when a round trip is
 * shorter than a segment, and moved in cong_control's arguments in Linux 6.10.
 */
#ifndef CCP_SAMPLER_H
#define CCP_SAMPLER_H

#include "../ccp/machine.h"

/* Rates are taken over a round trip, and over at least this long to span several ACKs. */
#define CCP_MIN_RATE_WINDOW_US 2000
/* A slow flow's window stays open for this many packets, or one late ACK would swing its rate. */
#define CCP_MIN_RATE_WINDOW_PACKETS 16
#define CCP_SLOW_RATE_WINDOW_US 100000

struct ccp_sampler {
	/* The socket's counters at the previous ACK. */
	u64 bytes_acked;
	u32 delivered, delivered_ce, lost, sacked_out;
	/* And when the current rate window opened. A `window_us` of 0 opens one at the next ACK. */
	u64 window_us, window_delivered_bytes, window_sent_bytes;
};

CCP_INLINE u32 ccp_packets_in_flight(const struct tcp_sock *tp)
{
	return tp->packets_out - tp->sacked_out - tp->lost_out + tp->retrans_out;
}

CCP_INLINE u32 ccp_srtt_us(const struct tcp_sock *tp)
{
	return tp->srtt_us >> 3;
}

CCP_INLINE void ccp_sampler_mark(struct ccp_sampler *s, const struct tcp_sock *tp)
{
	s->bytes_acked = tp->bytes_acked;
	s->delivered = tp->delivered;
	s->delivered_ce = tp->delivered_ce;
	s->lost = tp->lost;
	s->sacked_out = tp->sacked_out;
}

CCP_INLINE void ccp_sample_rates(struct ccp_sampler *s, const struct tcp_sock *tp, u64 *regs)
{
	u64 delivered = tp->bytes_acked + (u64)tp->sacked_out * tp->mss_cache;
	u64 span_us = tp->tcp_mstamp - s->window_us;

	if (s->window_us) {
		if (span_us < ccp_max(ccp_srtt_us(tp), CCP_MIN_RATE_WINDOW_US))
			return;
		delivered = ccp_max(delivered, s->window_delivered_bytes);
		if (span_us < CCP_SLOW_RATE_WINDOW_US &&
		    delivered - s->window_delivered_bytes <
			    CCP_MIN_RATE_WINDOW_PACKETS * tp->mss_cache)
			return;
		regs[CCP_REG_RATE_INCOMING] =
			ccp_div((delivered - s->window_delivered_bytes) * 1000000, span_us);
		regs[CCP_REG_RATE_OUTGOING] =
			ccp_div((tp->bytes_sent - s->window_sent_bytes) * 1000000, span_us);
	}
	s->window_us = tp->tcp_mstamp;
	s->window_delivered_bytes = delivered;
	s->window_sent_bytes = tp->bytes_sent;
}

CCP_INLINE void ccp_sample(struct ccp_sampler *s, const struct tcp_sock *tp, u64 *regs)
{
	u64 mss = tp->mss_cache;
	u32 delivered = tp->delivered - s->delivered;
	u32 misordered = tp->sacked_out > s->sacked_out ? tp->sacked_out - s->sacked_out : 0;
	u32 marked = tp->delivered_ce - s->delivered_ce;

	regs[CCP_REG_BYTES_ACKED] = tp->bytes_acked - s->bytes_acked;
	regs[CCP_REG_PACKETS_ACKED] = delivered - ccp_min(misordered, delivered);
	regs[CCP_REG_PACKETS_MISORDERED] = misordered;
	regs[CCP_REG_BYTES_MISORDERED] = misordered * mss;
	regs[CCP_REG_ECN_PACKETS] = marked;
	regs[CCP_REG_ECN_BYTES] = marked * mss;
	regs[CCP_REG_LOST_PACKETS] = tp->lost - s->lost;
	regs[CCP_REG_NOW_US] = tp->tcp_mstamp;
	regs[CCP_REG_PACKETS_IN_FLIGHT] = ccp_packets_in_flight(tp);
	/* Small packets are not full ones: four of them would make 36 KB at an MTU of 9,001. */
	regs[CCP_REG_BYTES_IN_FLIGHT] =
		ccp_min(ccp_packets_in_flight(tp) * mss, (u64)(u32)(tp->snd_nxt - tp->snd_una));
	regs[CCP_REG_BYTES_PENDING] = tp->write_seq - tp->snd_nxt;
	/* RACK keeps the latest sample, but only where SACK is on. */
	regs[CCP_REG_RTT_US] = tp->rack.rtt_us ?: ccp_srtt_us(tp) ?: CCP_INFINITY;
	ccp_sample_rates(s, tp, regs);
	ccp_sampler_mark(s, tp);
}

#endif
