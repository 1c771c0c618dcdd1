/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Follows a job's bursts. Each socket adds its bytes to its transfer's and its job's sums, so the
 * agent hears of a burst once, however many sockets carry it.
 */
#ifndef CCP_BURSTS_H
#define CCP_BURSTS_H

#include "front_end.h"
#include "pauses.h"

/* A socket counts as drained with this many packets in flight, since their ACK may be delayed. */
#define CCP_TAIL_PACKETS 2
/* No control message is this large. A socket that never had as much to deliver is never held. */
#define CCP_BULK_BYTES 32768
/* A transfer's start is reported no sooner than this after its stop, so small writes do not flood.
 */
#define CCP_RESTART_HOLDOFF_US 2000
/*
 * A socket that stays busy for this long, while its job's other sockets rest and start again this
 * often, may be an upload. The agent hears of it again each time that it has lasted twice as long.
 * A rest is longer than the pause between two steps of a ring.
 */
#define CCP_OUTLAST_US 1000000
#define CCP_OUTLAST_ROUNDS 3
#define CCP_REST_US 5000

/* A round trip that is this much above the least, and an eighth, has met a queue. */
#define CCP_QUEUED_US 200

/* Timeouts or window probes in a row, after which its peer is taken to be gone, or not reading. */
#define CCP_STALLED_BACKOFF 2

/* Such a socket wants nothing of the network. Counted, it would keep its job's burst from ending.
 */
CCP_INLINE bool ccp_is_stalled(const struct sock *sk)
{
	return ((const struct inet_connection_sock *)sk)->icsk_backoff >= CCP_STALLED_BACKOFF;
}

/* A packet counts against its socket's memory until the NIC has sent it. */
CCP_INLINE bool ccp_is_queued_here(const struct sock *sk)
{
	const struct tcp_sock *tp = (const struct tcp_sock *)sk;

	return sk->sk_wmem_alloc.refs.counter > (tp->snd_nxt - tp->snd_una) / 4;
}

/*
 * Only a link that keeps a queue is what limits a burst. Loss, a long round trip and a slow writer
 * keep none, and a slow reader closes its window.
 */
CCP_INLINE void ccp_time_queue(const struct ccp_parts *p)
{
	const struct tcp_sock *tp = ccp_tcp(p);
	struct ccp_job *job = ccp_job_of(p);
	struct ccp_transfer *transfer = ccp_transfer_of(p);
	u64 least_us = tp->rtt_min.s[0].v, rtt_us = tp->rack.rtt_us ?: ccp_srtt_us(tp);
	u64 busy_us = ccp_excess(tp->tcp_mstamp, transfer->timed_us);

	if (rtt_us > least_us + ccp_max(least_us / 8, CCP_QUEUED_US) &&
	    tp->snd_nxt - tp->snd_una + 2 * tp->mss_cache < tp->snd_wnd) {
		job->queued_us += ccp_excess(tp->tcp_mstamp, job->acked_us);
		transfer->queued_us += ccp_min(busy_us, rtt_us); /* the rest was a timeout */
		if (ccp_is_queued_here(p->sk))
			transfer->local_us += ccp_min(busy_us, rtt_us);
	}
	transfer->busy_us += busy_us;
	transfer->timed_us += busy_us;
	job->acked_us = ccp_max(job->acked_us, tp->tcp_mstamp);
}

/* Brings the socket's part in the sums up to date. */
CCP_INLINE void ccp_count_bytes(const struct ccp_parts *p, u32 unsent, u32 in_flight)
{
	struct ccp_member *m = &p->socket->member;
	struct ccp_job *job = ccp_job_of(p);
	u64 acked = ccp_excess(ccp_tcp(p)->bytes_acked + p->acking, m->acked);

	if (acked) {
		ccp_add(&job->acked, acked);
		ccp_add(&ccp_transfer_of(p)->acked, acked);
		m->acked += acked;
		if (m->busy)
			ccp_time_queue(p);
	}
	if (m->resent != ccp_tcp(p)->bytes_retrans) {
		ccp_add(&ccp_transfer_of(p)->resent, ccp_tcp(p)->bytes_retrans - m->resent);
		m->resent = ccp_tcp(p)->bytes_retrans;
	}
	if (unsent != m->unsent)
		ccp_add(&job->unsent, (u64)unsent - m->unsent);
	if (in_flight != m->in_flight)
		ccp_add(&job->in_flight, (u64)in_flight - m->in_flight);
	m->unsent = unsent;
	m->in_flight = in_flight;
}

CCP_INLINE void ccp_start_burst(const struct ccp_parts *p, u64 now_us)
{
	struct ccp_job *job = ccp_job_of(p);
	struct ccp_burst_message msg = {
		.header = {CCP_MSG_BURST, sizeof(msg), p->socket->member.job - 1},
		.start_us = now_us,
		.silence_us = ccp_excess(now_us, READ_ONCE(job->drained_us)),
		.acked = READ_ONCE(job->acked),
		.queued_us = job->queued_us,
		.paused_us = job->paused_us,
		.paused_squares = job->paused_squares,
	};

	if (msg.silence_us < CCP_MIN_SILENCE_US)
		return;
	job->queued_us = 0;
	job->acked_us = now_us;
	WRITE_ONCE(job->burst_us, now_us);
	WRITE_ONCE(job->most_busy_sockets, 0);
	WRITE_ONCE(job->burst_acked, msg.acked);
	ccp_send(p, &msg, sizeof(msg), false);
}

CCP_INLINE void ccp_become_busy(const struct ccp_parts *p, u64 now_us)
{
	struct ccp_member *m = &p->socket->member;
	struct ccp_job *job = ccp_job_of(p);
	struct ccp_transfer *transfer = ccp_transfer_of(p);
	u64 of_transfer = ccp_add(&transfer->busy_sockets, 1);
	u64 of_job = ccp_add(&job->busy_sockets, 1);

	m->busy = true;
	m->message_from = m->acked;
	if (of_transfer == 1)
		transfer->timed_us = now_us;
	if (of_job == 1)
		ccp_start_burst(p, now_us);
	if (of_job > READ_ONCE(job->most_busy_sockets))
		WRITE_ONCE(job->most_busy_sockets, of_job);
	if (of_transfer == 1 || of_transfer > READ_ONCE(transfer->most_busy_sockets))
		WRITE_ONCE(transfer->most_busy_sockets, of_transfer);
	if (ccp_excess(now_us, m->drained_us) < CCP_REST_US)
		return;
	/* Of the sockets that start together, only the first still has the job's round. */
	if (m->round == READ_ONCE(job->round) && m->acked - m->busy_since_acked >= CCP_BULK_BYTES)
		WRITE_ONCE(job->round, m->round + 1);
	m->round = READ_ONCE(job->round);
	m->busy_since_us = now_us;
	m->busy_since_acked = m->acked;
	m->outlasted = 0;
}

CCP_INLINE void ccp_become_idle(const struct ccp_parts *p, u64 now_us)
{
	struct ccp_job *job = ccp_job_of(p);

	p->socket->member.busy = false;
	p->socket->member.drained_us = now_us;
	WRITE_ONCE(job->drained_us, now_us); /* first, for the socket that starts the next burst */
	ccp_add(&ccp_transfer_of(p)->busy_sockets, -1ULL);
	ccp_add(&job->busy_sockets, -1ULL);
}

/* A report that cannot be sent is still due at the next call. */
CCP_INLINE void ccp_report_progress(const struct ccp_parts *p, u64 now_us)
{
	struct ccp_transfer *transfer = ccp_transfer_of(p);
	u64 quiet_us = ccp_excess(now_us, READ_ONCE(transfer->reported_us));
	u32 busy_sockets = READ_ONCE(transfer->busy_sockets);
	bool urgent = transfer->grant.urgent, was_busy = READ_ONCE(transfer->reported_busy);
	struct ccp_progress_message msg;

	if (!busy_sockets && !was_busy)
		return;
	if (quiet_us < transfer->grant.report_interval_us &&
	    !(urgent && (!busy_sockets || (!was_busy && quiet_us >= CCP_RESTART_HOLDOFF_US))))
		return;
	msg = (struct ccp_progress_message){
		.header = {CCP_MSG_PROGRESS, sizeof(msg), p->socket->member.transfer - 1},
		.at_us = now_us,
		.acked = READ_ONCE(transfer->acked),
		.job_acked = READ_ONCE(ccp_job_of(p)->acked),
		.busy_us = transfer->busy_us,
		.queued_us = transfer->queued_us,
		.local_us = transfer->local_us,
		.resent = READ_ONCE(transfer->resent),
		.busy_sockets = busy_sockets,
	};
	if (ccp_send(p, &msg, sizeof(msg), urgent && was_busy != !!busy_sockets)) {
		WRITE_ONCE(transfer->reported_us, now_us);
		WRITE_ONCE(transfer->reported_busy, !!busy_sockets);
	}
}

CCP_INLINE void ccp_report_outlasting(const struct ccp_parts *p, u64 now_us)
{
	struct ccp_member *m = &p->socket->member;
	struct ccp_header msg = {CCP_MSG_OUTLASTED, sizeof(msg), p->socket->flow.sid};

	if (m->busy && ccp_excess(now_us, m->busy_since_us) >> m->outlasted % 64 > CCP_OUTLAST_US &&
	    READ_ONCE(ccp_job_of(p)->round) - m->round >= CCP_OUTLAST_ROUNDS)
		m->outlasted += ccp_send(p, &msg, sizeof(msg), false);
}

/* For each ACK and each chance to send. */
CCP_INLINE void ccp_follow(const struct ccp_parts *p)
{
	const struct tcp_sock *tp = ccp_tcp(p);
	struct ccp_member *m = &p->socket->member;
	bool stalled = ccp_is_stalled(p->sk);
	u32 unsent = stalled ? 0 : tp->write_seq - tp->snd_nxt;
	u32 in_flight = stalled ? 0 : tp->snd_nxt - tp->snd_una - p->acking;
	u64 now_us = tp->tcp_mstamp, held = (u64)unsent + in_flight;
	bool backlogged = held > CCP_TAIL_PACKETS * tp->mss_cache;

	ccp_note_write(p);
	m->bulk |= held >= CCP_BULK_BYTES;
	if (backlogged && !m->busy)
		ccp_become_busy(p, now_us);
	ccp_count_bytes(p, unsent, in_flight);
	if (!backlogged && !unsent && m->busy)
		ccp_become_idle(p, now_us);
	ccp_report_progress(p, now_us);
	ccp_report_outlasting(p, now_us);
}

/* Takes the socket's part out of the sums, unless a new agent has started them again. */
CCP_INLINE void ccp_leave(const struct ccp_parts *p)
{
	struct ccp_member *m = &p->socket->member;
	u64 now_us = ccp_tcp(p)->tcp_mstamp;

	if (p->socket->flow.epoch == READ_ONCE(p->board->epoch)) {
		ccp_count_bytes(p, 0, 0);
		if (m->busy) {
			ccp_become_idle(p, now_us);
			ccp_report_progress(p, now_us);
		}
	}
	m->job = m->transfer = m->unsent = m->in_flight = 0;
	m->busy = false;
	m->drained_us = 0;
}

#endif
