/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Sets a socket's window and pacing rate.
 *
 *	window = the algorithm's Cwnd, if it has set one; else the fallback's
 *	with a Rate: pace at Rate, and window <= Rate * (2 * srtt + 2 ms)
 *
 * That last bound is what lets a waiting flow resume at once. At short round trips TCP builds 64 KB
 * segments whatever the rate, and a segment books its whole wait when it is sent, which is 0.2 s
 * at 0.3 MB/s. But TCP never puts more than half the window into one segment.
 */
#ifndef CCP_WINDOW_H
#define CCP_WINDOW_H

#include "cubic.h"
#include "sampler.h"

/* Two segments of two packets. A receiver delays the ACK of a lone packet. */
#define CCP_MIN_PACED_CWND 4
#define CCP_MIN_TSO_SEGS 2
/* Room for timers and ACKs that come late. */
#define CCP_PACED_SLACK_US 2000
/* As TCP's defaults: a segment holds 1 ms at the pacing rate, and more at a round trip under 4 ms.
 */
#define CCP_TSO_RATE_SHIFT 10
#define CCP_TSO_RTT_SHIFT 9
#define CCP_TSO_BYTES 65536
/* Packets per second. No rate is so low that a flow sleeps through the end of its lease. */
#define CCP_MIN_PACKET_RATE 16
/* A loss cuts the window that was in use, but one that is paced below this says little. */
#define CCP_MIN_CWND_AT_LOSS 10
/* HyStart: slow start ends once 8 ACKs in a row have an RTT up by 1/8, but by 4 to 16 ms. */
#define CCP_HYSTART_MIN_CWND 16
#define CCP_HYSTART_SAMPLES 8
#define CCP_HYSTART_MIN_US 4000
#define CCP_HYSTART_MAX_US 16000
/* Or once a train of ACKs, at most 2 ms apart, has lasted half of the least RTT, or 0.5 ms. */
#define CCP_TRAIN_GAP_US 2000
#define CCP_MIN_TRAIN_US 500

/* Lives in icsk_ca_priv, so the fallback needs no memory of its own. */
struct ccp_window {
	struct ccp_cubic cubic;
	u32 cwnd; /* the fallback's window now; differs from cubic.cwnd during recovery */
	u32 delivered; /* tp->delivered at the previous ACK */
	u32 prr_delivered;
	u32 min_rtt_us;
	u32 round_end; /* tp->delivered once what was in flight at the round's start has arrived */
	u32 round_us, train_us; /* the round's first ACK, and the last of those close behind it */
	u8 late_acks; /* in a row */
	u8 state; /* TCP_CA_* */
	u8 timed_out; /* since the previous ACK */
	u8 waiting; /* it sends a trickle, while another job has its turn */
	u8 pacing; /* we turned TCP's pacing on, so it is ours to turn off */
};

/* The socket may have run under another control. BBR leaves TCP's pacing on, for us to end. */
CCP_INLINE void ccp_window_init(struct ccp_window *w, const struct tcp_sock *tp)
{
	*w = (struct ccp_window){
		.cwnd = tp->snd_cwnd, .delivered = tp->delivered, .round_end = tp->delivered};
	w->pacing = ((const struct sock *)tp)->sk_pacing_status == SK_PACING_NEEDED;
	ccp_cubic_restart(&w->cubic, w->cwnd);
}

CCP_INLINE u32 ccp_window_ssthresh(struct ccp_window *w, const struct tcp_sock *tp)
{
	w->prr_delivered = 0;
	/* The loss is the doing of the job that fills the link. This one keeps its window. */
	if (w->waiting)
		return ccp_max(w->cubic.cwnd, tp->snd_ssthresh);
	return ccp_cubic_on_loss(
		&w->cubic, ccp_min(w->cubic.cwnd, ccp_max(tp->snd_cwnd, CCP_MIN_CWND_AT_LOSS)));
}

/* Returns whether a connection has timed out. TCP also sets states ahead of init. */
CCP_INLINE bool ccp_window_set_state(struct ccp_window *w, const struct tcp_sock *tp, u8 state)
{
	if (state == TCP_CA_Loss) {
		w->timed_out = true;
		w->cwnd = tp->snd_cwnd; /* TCP has just collapsed it */
		ccp_cubic_restart(&w->cubic, w->cwnd);
	}
	w->state = state;
	return state == TCP_CA_Loss && tp->bytes_sent && tp->delivered;
}

/* The loss was spurious. */
CCP_INLINE u32 ccp_window_undo(struct ccp_window *w, const struct tcp_sock *tp)
{
	ccp_cubic_restart(&w->cubic, ccp_max(w->cubic.cwnd, w->cubic.cwnd_before_loss));
	return ccp_max(tp->snd_cwnd, tp->prior_cwnd);
}

/* Proportional rate reduction (RFC 6937), which TCP leaves to any owner of cong_control. */
CCP_INLINE u32 ccp_window_recover(struct ccp_window *w, const struct tcp_sock *tp, u32 acked)
{
	u32 in_flight = ccp_packets_in_flight(tp), target = w->cubic.cwnd;
	u64 may_have_sent, prior = ccp_max(tp->prior_cwnd, 1), send;

	w->prr_delivered += acked;
	if (in_flight > target) {
		may_have_sent = ccp_div((u64)w->prr_delivered * target + prior - 1, prior);
		send = may_have_sent - ccp_min(may_have_sent, tp->prr_out);
	} else {
		send = w->prr_delivered - ccp_min(w->prr_delivered, tp->prr_out);
		send = ccp_min(ccp_max(send, acked) + 1, target - in_flight);
	}
	return in_flight + ccp_max(send, !tp->prr_out); /* the first retransmission always goes */
}

/*
 * A host's own queue pushes back instead of dropping, so slow start alone would fill it. The ACKs
 * of the other direction then wait in it, and that direction runs dry.
 */
CCP_INLINE bool ccp_window_sees_queue(struct ccp_window *w, const struct tcp_sock *tp)
{
	u32 rtt_us = ccp_min(ccp_srtt_us(tp), tp->rack.rtt_us ?: CCP_INFINITY);
	u32 rise_us;

	if (rtt_us && (!w->min_rtt_us || rtt_us < w->min_rtt_us))
		w->min_rtt_us = rtt_us;
	rise_us = ccp_min(ccp_max(w->min_rtt_us / 8, CCP_HYSTART_MIN_US), CCP_HYSTART_MAX_US);
	w->late_acks = rtt_us > w->min_rtt_us + rise_us
			       ? ccp_min(w->late_acks + 1, CCP_HYSTART_SAMPLES)
			       : 0;
	return w->late_acks == CCP_HYSTART_SAMPLES;
}

/*
 * Whether the round's ACKs have come back to back for so long that the window fills the path. They
 * must also span a quarter of the current RTT, or a flow that starts into another's queue would
 * stop at a small part of its share. Not a half, since the ACKs may wait in a queue of their own.
 */
CCP_INLINE bool ccp_window_sees_train(struct ccp_window *w, const struct tcp_sock *tp)
{
	u32 now_us = tp->tcp_mstamp, least_us = ccp_max(w->min_rtt_us / 2, CCP_MIN_TRAIN_US);

	if ((s32)(tp->delivered - w->round_end) > 0) {
		w->round_end = tp->delivered + tp->packets_out;
		w->round_us = w->train_us = now_us;
	}
	if (now_us - w->train_us > CCP_TRAIN_GAP_US)
		return false;
	w->train_us = now_us;
	return now_us - w->round_us > ccp_max(least_us, ccp_srtt_us(tp) / 4);
}

/* The fallback's answer to an ACK. It is `following` where an algorithm ends slow start. */
CCP_INLINE void ccp_window_on_ack(struct ccp_window *w, struct tcp_sock *tp, bool following)
{
	u32 acked = tp->delivered - w->delivered, cwnd = w->cubic.cwnd;
	bool limiting = cwnd < tp->snd_ssthresh ? cwnd < 2 * tp->max_packets_out
						: tp->snd_cwnd >= cwnd && ccp_is_cwnd_limited(tp);
	bool is_full;

	w->delivered = tp->delivered;
	if (w->state == TCP_CA_CWR || w->state == TCP_CA_Recovery) {
		w->cwnd = ccp_window_recover(w, tp, acked);
		return;
	}
	is_full = ccp_window_sees_queue(w, tp);
	is_full |= ccp_window_sees_train(w, tp);
	if (is_full && cwnd < tp->snd_ssthresh && limiting && !w->pacing && !following &&
	    cwnd >= CCP_HYSTART_MIN_CWND)
		tp->snd_ssthresh = cwnd;
	if (acked && limiting)
		ccp_cubic_grow(&w->cubic, acked, tp->snd_ssthresh, ccp_srtt_us(tp), tp->tcp_mstamp);
	w->cwnd = w->cubic.cwnd;
}

/* The algorithm runs the window. The fallback follows, ready to take over where it leaves off. */
CCP_INLINE void ccp_window_follow(struct ccp_window *w, const struct tcp_sock *tp, u64 cwnd_bytes)
{
	/* Two packets, so that no ACK is delayed. */
	ccp_cubic_restart(&w->cubic, ccp_min(ccp_max(ccp_div(cwnd_bytes, tp->mss_cache ?: 1), 2),
					     CUBIC_MAX_CWND));
	w->cwnd = w->cubic.cwnd;
}

CCP_INLINE void ccp_window_stop_pacing(struct ccp_window *w, struct sock *sk)
{
	if (w->pacing && sk->sk_pacing_status == SK_PACING_NEEDED && sk->sk_max_pacing_rate == ~0UL)
		sk->sk_pacing_status = SK_PACING_NONE;
	w->pacing = false;
}

/* `rate` is in bytes of payload per second, or 0 for none. */
CCP_INLINE void ccp_window_apply(struct ccp_window *w, struct sock *sk, u64 rate)
{
	struct tcp_sock *tp = (struct tcp_sock *)sk;
	u64 cwnd = ccp_max(ccp_min(w->cwnd, tp->snd_cwnd_clamp), 1), mss = tp->mss_cache ?: 1;

	if (rate) {
		u64 span_us = ccp_min(2 * ccp_srtt_us(tp) + CCP_PACED_SLACK_US, CCP_MAX_SPAN_US);

		rate = ccp_min(ccp_max(rate, CCP_MIN_PACKET_RATE * mss), CCP_MAX_RATE);
		cwnd = ccp_min(cwnd,
			       ccp_max(ccp_div(rate * span_us, mss * 1000000), CCP_MIN_PACED_CWND));
		if (sk->sk_pacing_status == SK_PACING_NONE) { /* else fq or the application paces */
			sk->sk_pacing_status = SK_PACING_NEEDED;
			w->pacing = true;
		}
	} else {
		/* As TCP would set it. It sizes segments and the queue below the socket. */
		u64 percent = cwnd < tp->snd_ssthresh / 2 ? 200 : 120;

		rate = ccp_div(ccp_max(cwnd, tp->packets_out) * mss * percent * 80000,
			       tp->srtt_us ?: 1);
		ccp_window_stop_pacing(w, sk);
	}
	tp->snd_cwnd = cwnd;
	WRITE_ONCE(sk->sk_pacing_rate, ccp_min(rate, sk->sk_max_pacing_rate));
}

/* Packets in a segment, for kernels with BBRv3, which leave that to the congestion control. */
CCP_INLINE u32 ccp_window_segments(const struct ccp_window *w, const struct sock *sk, u32 mss)
{
	u64 bytes = ccp_min(sk->sk_pacing_rate, CCP_MAX_RATE) >> CCP_TSO_RATE_SHIFT;

	bytes += CCP_TSO_BYTES >> ccp_min(w->min_rtt_us >> CCP_TSO_RTT_SHIFT, 31);
	return ccp_max(ccp_div(ccp_min(bytes, CCP_TSO_BYTES), mss ?: 1), CCP_MIN_TSO_SEGS);
}

/*
 * A receiver holds back its ACKs while its reader waits for a CPU, and the bound would stop the
 * flow for that long. So the window keeps ahead of what a paced flow has sent into the silence,
 * by as much again: TCP would defer a smaller segment until the next ACK.
 */
CCP_INLINE void ccp_window_outlast_silence(const struct ccp_window *w, struct sock *sk)
{
	struct tcp_sock *tp = (struct tcp_sock *)sk;
	u64 cwnd = ccp_min(2ULL * ccp_packets_in_flight(tp), ccp_min(w->cwnd, tp->snd_cwnd_clamp));
	u64 silence_us, due;

	if (cwnd <= tp->snd_cwnd || tp->tcp_mstamp < tp->delivered_mstamp)
		return;
	/* What went out at an earlier, higher rate does not count. */
	silence_us = ccp_min(tp->tcp_mstamp - tp->delivered_mstamp, CCP_MAX_SPAN_US);
	due = ccp_div(ccp_min(sk->sk_pacing_rate, CCP_MAX_RATE) * silence_us,
		      (tp->mss_cache ?: 1) * 1000000ULL);
	tp->snd_cwnd = ccp_max(tp->snd_cwnd, ccp_min(cwnd, 2 * due));
}

#endif
