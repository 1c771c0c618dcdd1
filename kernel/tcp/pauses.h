/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Times a job's pauses, by which the switch finds the host that the others wait for. A pause begins
 * when the job last wrote, finished sending or took in bulk data, and ends with its next write of
 * any size. Bursts would not do: Gloo sends no bulk data until both ends have said they are ready.
 */
#ifndef CCP_PAUSES_H
#define CCP_PAUSES_H

#include "socket.h"

/* 4.5 minutes, so that the square has room. */
#define CCP_MAX_PAUSE_US (1ULL << 28)
/* A socket's reading is noted each time that it has read this much. */
#define CCP_READ_BYTES 16384

CCP_INLINE u64 ccp_active_us(const struct ccp_job *job)
{
	return ccp_max(READ_ONCE(job->active_us), READ_ONCE(job->drained_us));
}

/*
 * A watcher sees a write only at its first ACK, and may have seen reads meanwhile. TCP has noted
 * when the socket's packets began to leave.
 */
CCP_INLINE void ccp_note_write(const struct ccp_parts *p)
{
	const struct tcp_sock *tp = ccp_tcp(p);
	struct ccp_job *job = ccp_job_of(p);
	u64 from_us, at_us, pause_us;

	if (p->socket->member.write_seq == tp->write_seq)
		return;
	p->socket->member.write_seq = tp->write_seq;
	if (READ_ONCE(job->busy_sockets))
		return;
	from_us = ccp_active_us(job);
	at_us = tp->packets_out && !p->socket->taken ? tp->delivered_mstamp : tp->tcp_mstamp;
	WRITE_ONCE(job->active_us, ccp_max(from_us, at_us));
	if (at_us > job->gap_from_us && at_us < job->gap_until_us + CCP_MIN_SILENCE_US)
		from_us = job->gap_from_us;
	job->gap_from_us = job->gap_until_us = 0;
	pause_us = ccp_min(ccp_excess(at_us, from_us), CCP_MAX_PAUSE_US);
	if (pause_us >= CCP_MIN_SILENCE_US) {
		job->paused_us += pause_us;
		job->paused_squares += pause_us * pause_us;
	}
}

CCP_INLINE bool ccp_has_read(const struct tcp_sock *tp, const struct ccp_member *m)
{
	return tp->copied_seq - m->read_seq >= CCP_READ_BYTES;
}

/*
 * For a packet that arrives, when TCP's clock still has the time of the read. Data that is left
 * unread ends no pause: its reader is still busy.
 */
CCP_INLINE void ccp_note_read(const struct ccp_parts *p)
{
	const struct tcp_sock *tp = ccp_tcp(p);
	struct ccp_member *m = &p->socket->member;
	struct ccp_job *job = ccp_job_of(p);
	u64 from_us;

	if (!ccp_has_read(tp, m))
		return;
	m->read_seq = tp->copied_seq;
	if (!m->job || tp->tcp_mstamp <= (from_us = ccp_active_us(job)))
		return;
	if (!READ_ONCE(job->busy_sockets) &&
	    tp->tcp_mstamp - from_us > job->gap_until_us - job->gap_from_us) {
		job->gap_from_us = from_us;
		job->gap_until_us = tp->tcp_mstamp;
	}
	WRITE_ONCE(job->active_us, tp->tcp_mstamp);
}

#endif
