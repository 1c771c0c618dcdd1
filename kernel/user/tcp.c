// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <stdlib.h>
#include <string.h>

#include "tcp.h"
#include "kernel_types.h"
#include "../tcp/datapath.h"

#define MAX_QUEUED (1U << 30)

struct toy {
	struct tcp_sock tp;
	struct ccp_window window;
	struct ccp_socket socket;
	struct ccp_mailbox mailbox;
};

struct ccp_host {
	struct ccp_board board; /* first, so that a socket's parts lead here */
	struct toy toys[CCP_HOST_SOCKETS];
	u64 now_us;
	size_t outbox_size;
	u8 outbox[CCP_HOST_OUTBOX];
};

CCP_INLINE bool ccp_send(const struct ccp_parts *p, void *message, u32 size, bool urgent)
{
	struct ccp_host *host = (struct ccp_host *)p->board;

	if (host->outbox_size + size > sizeof(host->outbox))
		return false;
	memcpy(host->outbox + host->outbox_size, message, size);
	host->outbox_size += size;
	return true;
}

CCP_INLINE bool ccp_send_create(const struct ccp_parts *p)
{
	struct ccp_create msg;

	ccp_fill_create(p, &msg);
	return ccp_send(p, &msg, sizeof(msg), true);
}

CCP_INLINE bool ccp_send_report(const struct ccp_parts *p, const struct ccp_program *program)
{
	struct ccp_measure msg;

	ccp_machine_fill_report(&p->socket->flow.machine, program, p->socket->flow.sid, &msg);
	return ccp_send(p, &msg, msg.header.length, true);
}

CCP_INLINE void ccp_send_claim(const struct ccp_parts *p, struct ccp_claim_message *message)
{
	ccp_send(p, message, sizeof(*message), true);
}

CCP_INLINE void ccp_count_fault(const struct ccp_parts *p)
{
}

CCP_INLINE u8 ccp_get_tos(const struct ccp_parts *p)
{
	return ccp_tcp(p)->inet.tos;
}

CCP_INLINE bool ccp_set_tos(const struct ccp_parts *p, u8 tos)
{
	((struct inet_sock *)p->sk)->tos = tos;
	return true;
}

static struct ccp_parts parts_of(struct ccp_host *host, struct toy *toy)
{
	toy->tp.tcp_mstamp = host->now_us;
	toy->tp.tcp_clock_cache = host->now_us * 1000;
	return (struct ccp_parts){&toy->tp.inet.sk, &toy->window, &toy->socket, &host->board,
				  &toy->mailbox};
}

static void open_socket(struct ccp_host *host, u32 socket)
{
	struct toy *toy = &host->toys[socket];
	struct ccp_parts p;

	*toy = (struct toy){
		.tp = {.inet.sk.sk_max_pacing_rate = ~0UL,
		       .snd_cwnd = 10,
		       .snd_wnd = MAX_QUEUED,
		       .snd_cwnd_clamp = ~0U,
		       .snd_ssthresh = 0x7fffffff,
		       .mss_cache = CCP_HOST_MSS},
		.socket.flow.sid = socket + 1,
	};
	p = parts_of(host, toy);
	ccp_on_init(&p);
}

static void push(const struct ccp_parts *p, struct tcp_sock *tp)
{
	u32 unsent = tp->write_seq - tp->snd_nxt, bytes;

	if (!unsent)
		return;
	ccp_on_transmit(p);
	bytes = ccp_min(unsent, ccp_excess(tp->snd_cwnd, tp->packets_out) * CCP_HOST_MSS);
	tp->snd_nxt += bytes;
	tp->bytes_sent += bytes;
	tp->prr_out += bytes / CCP_HOST_MSS;
	tp->packets_out = (tp->snd_nxt - tp->snd_una + CCP_HOST_MSS - 1) / CCP_HOST_MSS;
	tp->max_packets_out = ccp_max(tp->max_packets_out, tp->packets_out);
	tp->is_cwnd_limited = bytes < unsent;
}

static void ack(const struct ccp_parts *p, struct tcp_sock *tp, u32 packets)
{
	u32 bytes = ccp_min((u64)packets * CCP_HOST_MSS, tp->snd_nxt - tp->snd_una);

	packets = ccp_min(packets, tp->packets_out);
	tp->snd_una += bytes;
	tp->bytes_acked += bytes;
	tp->packets_out -= packets;
	tp->delivered += packets;
	tp->delivered_mstamp = tp->tcp_mstamp;
	if (p->window->state != TCP_CA_Open && (s32)(tp->snd_una - tp->high_seq) >= 0)
		ccp_window_set_state(p->window, tp, TCP_CA_Open);
	ccp_on_ack(p);
}

static void lose(const struct ccp_parts *p, struct tcp_sock *tp, u8 state)
{
	tp->lost++;
	tp->prior_cwnd = tp->snd_cwnd;
	tp->snd_ssthresh = ccp_window_ssthresh(p->window, tp);
	tp->high_seq = tp->snd_nxt;
	tp->prr_out = 0;
	if (state == TCP_CA_Loss)
		tp->snd_cwnd = 1;
	if (ccp_window_set_state(p->window, tp, state))
		ccp_on_timeout(p);
}

void ccp_host_do(struct ccp_host *host, u32 socket, enum ccp_verb verb, u32 amount)
{
	struct toy *toy = &host->toys[socket % CCP_HOST_SOCKETS];
	struct ccp_parts p = parts_of(host, toy);
	struct tcp_sock *tp = &toy->tp;

	switch (verb) {
	case CCP_WRITE:
		tp->write_seq += ccp_min(amount, MAX_QUEUED - (tp->write_seq - tp->snd_una));
		push(&p, tp);
		break;
	case CCP_ACK:
		ack(&p, tp, amount);
		push(&p, tp);
		break;
	case CCP_ECHO:
		tp->delivered_ce += amount;
		break;
	case CCP_SET_RTT:
		tp->rack.rtt_us = amount;
		tp->srtt_us = amount << 3;
		tp->rtt_min.s[0].v = ccp_min(tp->rtt_min.s[0].v ?: amount, amount);
		break;
	case CCP_ADVANCE:
		host->now_us += amount;
		break;
	case CCP_LOSE:
	case CCP_TIME_OUT:
		lose(&p, tp, verb == CCP_LOSE ? TCP_CA_Recovery : TCP_CA_Loss);
		break;
	case CCP_UNDO:
		tp->snd_cwnd = ccp_window_undo(p.window, tp);
		ccp_window_set_state(p.window, tp, TCP_CA_Open);
		break;
	case CCP_SET_TOS:
		tp->inet.tos = amount;
		break;
	default:
		ccp_on_release(&p);
		open_socket(host, socket % CCP_HOST_SOCKETS);
	}
}

struct ccp_host *ccp_host_new(void)
{
	struct ccp_host *host = calloc(1, sizeof(*host));

	if (!host)
		return NULL;
	host->now_us = 1000000;
	for (u32 i = 0; i < CCP_HOST_SOCKETS; i++)
		open_socket(host, i);
	return host;
}

void ccp_host_free(struct ccp_host *host)
{
	free(host);
}

enum ccp_verdict ccp_host_deliver(struct ccp_host *host, const u8 *message, size_t size)
{
	struct ccp_header header = {0};

	memcpy(&header, message, ccp_min(size, sizeof(header)));
	return ccp_deliver(&host->board, &host->toys[(header.sid - 1) % CCP_HOST_SOCKETS].mailbox,
			   message, size, host->now_us * 1000);
}

struct ccp_socket_view ccp_host_view(const struct ccp_host *host, u32 socket)
{
	const struct tcp_sock *tp = &host->toys[socket % CCP_HOST_SOCKETS].tp;
	const struct sock *sk = &tp->inet.sk;

	return (struct ccp_socket_view){tp->snd_cwnd,	    tp->snd_ssthresh,	  tp->packets_out,
					sk->sk_pacing_rate, sk->sk_pacing_status, tp->inet.tos};
}

size_t ccp_host_read(struct ccp_host *host, u8 *buffer)
{
	size_t size = host->outbox_size;

	memcpy(buffer, host->outbox, size);
	host->outbox_size = 0;
	return size;
}

bool ccp_host_adds_up(const struct ccp_host *host)
{
	for (u32 number = 1; number <= CCP_MAX_JOBS; number++) {
		const struct ccp_job *job = &host->board.jobs[number - 1];
		u64 unsent = 0, in_flight = 0, busy = 0;

		for (u32 i = 0; i < CCP_HOST_SOCKETS; i++) {
			const struct ccp_member *m = &host->toys[i].socket.member;

			if (host->toys[i].socket.flow.epoch != host->board.epoch)
				continue;
			unsent += m->job == number ? m->unsent : 0;
			in_flight += m->job == number ? m->in_flight : 0;
			busy += m->job == number && m->busy;
		}
		if (job->unsent != unsent || job->in_flight != in_flight ||
		    job->busy_sockets != busy)
			return false;
	}
	return true;
}
