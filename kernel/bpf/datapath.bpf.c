// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The eBPF front end: a struct_ops congestion control. */
#include "maps.h"

_Static_assert(sizeof(struct ccp_window) <=
		       sizeof(((struct inet_connection_sock *)0)->icsk_ca_priv),
	       "too large");

CCP_INLINE struct ccp_window *window_of(struct sock *sk)
{
	return (struct ccp_window *)((struct inet_connection_sock *)sk)->icsk_ca_priv;
}

/* A socket gets its storage only once there is an agent to tell. */
CCP_INLINE void find_parts(struct sock *sk, struct ccp_parts *p)
{
	*p = (struct ccp_parts){.sk = sk, .window = window_of(sk)};
	find_socket(p, BPF_SK_STORAGE_GET_F_CREATE);
	if (p->socket)
		p->socket->taken = true;
}

/* The watcher sees to the end of a socket that it follows. */
CCP_INLINE void let_go(struct sock *sk)
{
	struct ccp_socket *socket = bpf_sk_storage_get(&mlcc_sockets, sk, NULL, 0);
	struct ccp_shared *shared = find_shared();

	if (shared && ccp_is_watched(socket, &shared->board))
		ccp_on_hand_back(socket);
	else
		forget(sk);
}

SEC("struct_ops/mlcc_init")
void mlcc_init(u64 *args)
{
	struct sock *sk = (struct sock *)args[0];
	struct ccp_parts p;

	let_go(sk); /* older kernels reconnect a socket without releasing it */
	find_parts(sk, &p);
	ccp_on_init(&p);
}

SEC("struct_ops/mlcc_release")
void mlcc_release(u64 *args)
{
	struct sock *sk = (struct sock *)args[0];

	let_go(sk);
	ccp_window_stop_pacing(window_of(sk), sk); /* it may live on under another control */
}

SEC("struct_ops/mlcc_ack")
void mlcc_ack(u64 *args)
{
	struct sock *sk = (struct sock *)args[0];
	struct ccp_parts p;

	if (window_of(sk)->cwnd) { /* else this is the SYN's ACK, ahead of init */
		find_parts(sk, &p);
		ccp_on_ack(&p);
	}
}

CCP_INLINE void transmit(struct sock *sk)
{
	struct ccp_parts p;

	if (window_of(sk)->cwnd) { /* else this is Fast Open, ahead of init */
		find_parts(sk, &p);
		ccp_on_transmit(&p);
	}
}

/* The one hook that TCP calls before it sends. The loader keeps the form that the kernel has. */
SEC("struct_ops/mlcc_transmit")
u32 mlcc_transmit(u64 *args)
{
	transmit((struct sock *)args[0]);
	return CCP_MIN_TSO_SEGS;
}

SEC("struct_ops/mlcc_tso_segs")
u32 mlcc_tso_segs(u64 *args)
{
	struct sock *sk = (struct sock *)args[0];

	transmit(sk);
	return ccp_window_segments(window_of(sk), sk, args[1]);
}

SEC("struct_ops/mlcc_ssthresh")
u32 mlcc_ssthresh(u64 *args)
{
	return ccp_window_ssthresh(window_of((struct sock *)args[0]), (struct tcp_sock *)args[0]);
}

SEC("struct_ops/mlcc_undo")
u32 mlcc_undo(u64 *args)
{
	return ccp_window_undo(window_of((struct sock *)args[0]), (struct tcp_sock *)args[0]);
}

SEC("struct_ops/mlcc_set_state")
void mlcc_set_state(u64 *args)
{
	struct sock *sk = (struct sock *)args[0];
	struct ccp_parts p;

	if (ccp_window_set_state(window_of(sk), (struct tcp_sock *)sk, args[1])) {
		find_parts(sk, &p);
		ccp_on_timeout(&p);
	}
}

SEC(".struct_ops")
struct tcp_congestion_ops mlcc_ops = {
	/* So that any user, and any namespace's default, may name it. */
	.flags = TCP_CONG_NON_RESTRICTED,    .name = "mlcc", /* the loader may change it */
	.init = (void *)mlcc_init,	     .release = (void *)mlcc_release,
	.cong_control = (void *)mlcc_ack,    .min_tso_segs = (void *)mlcc_transmit,
	.ssthresh = (void *)mlcc_ssthresh,   .undo_cwnd = (void *)mlcc_undo,
	.set_state = (void *)mlcc_set_state, .tso_segs = (void *)mlcc_tso_segs,
};
