// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Follows sockets that keep their own congestion control, for a switch that only observes. These
 * are tracing programs, so the kernel lets them write to no socket. The agent chooses a socket by
 * giving it an entry in mlcc_watched.
 */
#include "maps.h"

struct {
	__uint(type, BPF_MAP_TYPE_SK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, u32);
} mlcc_watched SEC(".maps");

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct sk_buff {
	char cb[48];
};

struct tcp_skb_cb {
	u32 ack_seq;
};

#pragma clang attribute pop

/* NULL unless the agent has chosen it. */
CCP_INLINE struct sock *chosen(u64 *args)
{
	struct sock *sk = (struct sock *)bpf_skc_to_tcp_sock((void *)args[0]);

	return sk && bpf_sk_storage_get(&mlcc_watched, sk, NULL, 0) ? sk : NULL;
}

/* A packet has come, and TCP is about to read its ACK. So a burst is seen from its first ACK. */
SEC("tp_btf/tcp_probe")
int mlcc_watch_ack(u64 *args)
{
	struct tcp_skb_cb *packet = (void *)((struct sk_buff *)args[1])->cb;
	struct ccp_window unused = {};
	struct ccp_parts p = {.sk = chosen(args), .window = &unused};

	if (!p.sk)
		return 0;
	p.acking = packet->ack_seq - ccp_tcp(&p)->snd_una;
	if (p.acking > ccp_tcp(&p)->snd_nxt - ccp_tcp(&p)->snd_una)
		p.acking = 0; /* an old ACK */
	find_socket(&p, BPF_SK_STORAGE_GET_F_CREATE);
	if (p.socket)
		ccp_on_watch(&p);
	return 0;
}

SEC("tp_btf/tcp_destroy_sock")
int mlcc_watch_end(u64 *args)
{
	struct sock *sk = chosen(args);

	if (sk)
		forget(sk);
	return 0;
}
