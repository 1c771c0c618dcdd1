// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Follows the sockets that the agent has asked for while they keep their own congestion control.
 * These are tracing programs, so the kernel lets them write to no socket.
 */
#include "maps.h"

CCP_INLINE int watch(struct sock *sk, u32 ack)
{
	struct ccp_shared *shared = find_shared();
	struct ccp_window unused = {};
	struct ccp_parts p = {.sk = sk, .window = &unused};

	if (shared &&
	    ccp_needs_watch(sk, bpf_sk_storage_get(&mlcc_sockets, sk, NULL, 0), &shared->board))
		find_socket(&p, BPF_SK_STORAGE_GET_F_CREATE);
	if (p.socket)
		ccp_on_watch(&p, ack);
	return 0;
}

SEC("tp_btf/tcp_probe")
int mlcc_watch_ack(u64 *args)
{
	struct tcp_skb_cb *packet = (void *)((struct sk_buff *)args[1])->cb;
	struct tcp_sock *tp = bpf_skc_to_tcp_sock((void *)args[0]);

	return tp ? watch((struct sock *)tp, packet->ack_seq) : 0;
}

SEC("tp_btf/tcp_retransmit_skb")
int mlcc_watch_loss(u64 *args)
{
	struct tcp_sock *tp = bpf_skc_to_tcp_sock((void *)args[0]);

	return tp ? watch((struct sock *)tp, tp->snd_una) : 0;
}

/* Not at the socket's destruction: a forked process may hold one that was reset for any time. */
SEC("tp_btf/inet_sock_set_state")
int mlcc_watch_end(u64 *args)
{
	struct tcp_sock *tp = bpf_skc_to_tcp_sock((void *)args[0]);

	if (tp && (s32)args[2] == TCP_CLOSE)
		forget((struct sock *)tp);
	return 0;
}
