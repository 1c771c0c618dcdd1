/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The datapath, for a TCP that is not Linux's. That TCP shows its state at each call, and obeys. */
#ifndef MLCC_NS3_FRONT_END_H
#define MLCC_NS3_FRONT_END_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct steered_host;
struct steered_socket;

/* Counts run from the connection's start. */
struct tcp_view {
	uint64_t now_ns;
	uint64_t written, sent, acked, delivered; /* bytes; the last with those that are SACKed */
	uint64_t transmissions; /* packets, with those sent again */
	uint32_t mss, in_flight, rtt_us, least_rtt_us;
	uint8_t state; /* as Linux's TCP_CA_* */
};

struct tcp_orders {
	uint32_t window, threshold; /* bytes */
	uint64_t pacing_rate; /* bytes a second, or 0 */
};

typedef void relay_fn(void *context, const uint8_t *claim, size_t size);

struct steered_host *steered_host_new(relay_fn *relay, void *context);
/* A message of the agent's or the relay's. Returns whether it was well formed. */
bool steered_host_deliver(struct steered_host *host, const uint8_t *message, size_t size,
			  uint64_t now_ns);

/* A host's sockets get the ids 1, 2, and so on. */
struct steered_socket *steered_socket_new(struct steered_host *host);
struct tcp_orders steered_socket_write(struct steered_socket *socket, const struct tcp_view *view);
struct tcp_orders steered_socket_ack(struct steered_socket *socket, const struct tcp_view *view);
/* For a loss, a timeout or an echo of ECN. */
struct tcp_orders steered_socket_cut(struct steered_socket *socket, const struct tcp_view *view);
void steered_socket_time_out(struct steered_socket *socket);

#endif
