// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "front_end.h"

#include "ccp/messages.h"
#include "user/kernel_types.h"

#include "tcp/datapath.h"

#define MAX_SOCKETS 64

struct steered_socket {
	struct tcp_sock tp;
	struct ccp_window window;
	struct ccp_socket socket;
	struct ccp_mailbox mailbox;
	struct steered_host *host;
	u64 transmissions_at_cut;
	u32 limited_until;
};

struct steered_host {
	struct ccp_board board; /* first, so that a socket's parts lead here */
	struct steered_socket sockets[MAX_SOCKETS];
	u32 count;
	relay_fn *relay;
	void *context;
};

/* No agent listens. */
CCP_INLINE bool ccp_send(const struct ccp_parts *p, void *message, u32 size, bool urgent)
{
	return true;
}

CCP_INLINE bool ccp_send_create(const struct ccp_parts *p)
{
	return true;
}

CCP_INLINE bool ccp_send_report(const struct ccp_parts *p, const struct ccp_program *program)
{
	return true;
}

CCP_INLINE void ccp_send_claim(const struct ccp_parts *p, struct ccp_claim_message *message)
{
	const struct steered_host *host = (const struct steered_host *)p->board;

	host->relay(host->context, (const u8 *)message, sizeof(*message));
}

CCP_INLINE void ccp_count_fault(const struct ccp_parts *p)
{
}

CCP_INLINE u8 ccp_get_tos(const struct ccp_parts *p)
{
	return 0;
}

CCP_INLINE bool ccp_set_tos(const struct ccp_parts *p, u8 tos)
{
	return false;
}

struct steered_host *steered_host_new(relay_fn *relay, void *context)
{
	struct steered_host *host = calloc(1, sizeof(*host));

	assert(host);
	host->board.epoch = 1;
	host->board.lease_end_us = ~0ULL;
	host->relay = relay;
	host->context = context;
	return host;
}

bool steered_host_deliver(struct steered_host *host, const u8 *message, size_t size,
			  uint64_t now_ns)
{
	struct ccp_header header = {0};

	memcpy(&header, message, ccp_min(size, sizeof(header)));
	return ccp_deliver(&host->board, &host->sockets[(header.sid - 1) % MAX_SOCKETS].mailbox,
			   message, size, now_ns) == CCP_OK;
}

struct steered_socket *steered_socket_new(struct steered_host *host)
{
	struct steered_socket *own = &host->sockets[host->count++];

	assert(host->count <= MAX_SOCKETS);
	own->host = host;
	own->socket.flow.sid = host->count;
	own->socket.taken = true;
	own->tp = (struct tcp_sock){.inet.sk.sk_max_pacing_rate = ~0UL,
				    .snd_cwnd = 10,
				    .snd_wnd = 1U << 30,
				    .snd_cwnd_clamp = ~0U,
				    .snd_ssthresh = 0x7fffffff};
	ccp_window_init(&own->window, &own->tp);
	return own;
}

static struct ccp_parts look(struct steered_socket *own, const struct tcp_view *view)
{
	struct tcp_sock *tp = &own->tp;
	u32 mss = tp->mss_cache = view->mss;

	tp->tcp_clock_cache = view->now_ns;
	tp->tcp_mstamp = view->now_ns / 1000;
	tp->write_seq = view->written;
	tp->snd_nxt = tp->bytes_sent = view->sent;
	tp->snd_una = tp->bytes_acked = view->acked;
	tp->delivered = view->delivered / mss;
	tp->packets_out = (view->sent - view->acked + mss - 1) / mss;
	tp->sacked_out = ccp_excess(tp->packets_out, (view->in_flight + mss - 1) / mss);
	tp->prr_out = view->transmissions - own->transmissions_at_cut;
	tp->rack.rtt_us = view->rtt_us;
	tp->srtt_us = view->rtt_us << 3;
	tp->rtt_min.s[0].v = view->least_rtt_us;
	return (struct ccp_parts){&tp->inet.sk, &own->window, &own->socket, &own->host->board,
				  &own->mailbox};
}

/* As Linux does, it remembers for a round trip how much of the window the sends have used. */
static struct tcp_orders before_sending(struct steered_socket *own, const struct ccp_parts *p)
{
	struct tcp_sock *tp = &own->tp;
	u32 wanted = (tp->write_seq - tp->snd_una) / tp->mss_cache, out;

	if (tp->write_seq != tp->snd_nxt)
		ccp_on_transmit(p);
	out = ccp_min(wanted, tp->snd_cwnd);
	if ((s32)(tp->snd_una - own->limited_until) >= 0 || out > tp->max_packets_out) {
		tp->is_cwnd_limited = wanted >= tp->snd_cwnd;
		tp->max_packets_out = out;
		own->limited_until = tp->snd_nxt;
	}
	return (struct tcp_orders){tp->snd_cwnd * tp->mss_cache,
				   ccp_min((u64)tp->snd_ssthresh * tp->mss_cache, CCP_INFINITY),
				   p->sk->sk_pacing_status ? p->sk->sk_pacing_rate : 0};
}

struct tcp_orders steered_socket_write(struct steered_socket *own, const struct tcp_view *view)
{
	struct ccp_parts p = look(own, view);

	return before_sending(own, &p);
}

struct tcp_orders steered_socket_ack(struct steered_socket *own, const struct tcp_view *view)
{
	struct ccp_parts p = look(own, view);

	own->tp.delivered_mstamp = own->tp.tcp_mstamp;
	if (view->state != own->window.state)
		ccp_window_set_state(&own->window, &own->tp, view->state);
	ccp_on_ack(&p);
	return before_sending(own, &p);
}

struct tcp_orders steered_socket_cut(struct steered_socket *own, const struct tcp_view *view)
{
	struct tcp_sock *tp = &own->tp;

	own->transmissions_at_cut = view->transmissions;
	look(own, view);
	tp->prior_cwnd = tp->snd_cwnd;
	tp->snd_ssthresh = ccp_window_ssthresh(&own->window, tp);
	return (struct tcp_orders){.threshold = tp->snd_ssthresh * tp->mss_cache};
}

void steered_socket_time_out(struct steered_socket *own)
{
	own->tp.snd_cwnd = 1;
	ccp_window_set_state(&own->window, &own->tp, TCP_CA_Loss);
}
