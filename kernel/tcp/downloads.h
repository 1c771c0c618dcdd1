/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Holds a download to what the claims on its way leave. Its sender has no agent, so the only means
 * is the window that the receiver's ACKs advertise. The socket itself is not changed.
 */
#ifndef CCP_DOWNLOADS_H
#define CCP_DOWNLOADS_H

#include "steering.h"

/* A job's sockets split its window. One that has not acknowledged for two such spans is left out.
 */
#define CCP_CENSUS_SHIFT 25

struct ccp_ack {
	u32 next; /* the first byte that has not arrived */
	u32 window; /* in bytes, as TCP would advertise it */
	u32 mss;
};

/*
 * No byte beyond every window so far can arrive sooner than a round trip after the ACK that lets it
 * go. TCP's own estimate for a receiver counts in milliseconds.
 */
CCP_INLINE void ccp_time_round_trip(struct ccp_download *d, struct ccp_ack ack, u64 now_ns)
{
	u32 edge = ack.next + ack.window;

	if (d->timed_ns && (s32)(ack.next - d->timed_edge) > 0) {
		d->least_rtt_ns = ccp_min(d->least_rtt_ns, now_ns - d->timed_ns);
		d->timed_ns = 0;
	}
	if ((s32)(edge - d->edge) <= 0)
		return;
	if (!d->timed_ns) {
		d->timed_ns = now_ns;
		d->timed_edge = d->edge;
	}
	d->edge = edge;
}

/* How many of the job's sockets are receiving. */
CCP_INLINE u64 ccp_count_receivers(struct ccp_job *job, struct ccp_download *d, u64 now_ns)
{
	u64 census = now_ns >> CCP_CENSUS_SHIFT;

	if (READ_ONCE(job->census) != census) {
		WRITE_ONCE(job->census, census);
		job->counted_before = job->counted;
		job->counted = 0;
	}
	if (d->census != census)
		job->counted++;
	d->census = census;
	return ccp_max(ccp_max(job->counted, job->counted_before), 1);
}

/* The window to advertise. `d` has the socket's state, which only its own ACKs touch. */
CCP_INLINE u32 ccp_download_window(struct ccp_board *board, struct ccp_download *d,
				   struct ccp_ack ack, u64 now_ns)
{
	struct ccp_job *job = &board->jobs[d->job % CCP_MAX_JOBS];
	u64 rate = ccp_min(READ_ONCE(job->plan.rate), CCP_MAX_RATE), span_ns, bytes;

	if (rate && ccp_lease_holds(board, ccp_div(now_ns, 1000))) {
		ccp_book_time(job, rate, now_ns);
		ccp_contend(board->claims, job, -CCP_FIRST_PRIORITY, true, now_ns);
		span_ns = ccp_min(d->least_rtt_ns + job->plan.queue_ns, CCP_MAX_SPAN_US * 1000ULL);
		bytes = ccp_div(ccp_bytes_in(span_ns, rate * job->speed / CCP_WHOLE),
				ccp_count_receivers(job, d, now_ns));
		ack.window = ccp_min(ack.window, ccp_max(bytes, CCP_WAITING_CWND * ack.mss));
	}
	ccp_time_round_trip(d, ack, now_ns);
	return ack.window;
}

#endif
