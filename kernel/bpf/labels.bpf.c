// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Gives a job's IPv6 packets the flow label that the agent has chosen, and with it their path. No
 * socket option can change the label of a live connection.
 *
 * A new label waits until nothing is in flight, so that no packet overtakes another. A connection
 * that is never silent gets it when its time is up.
 */
#include "kernel_types.h"
#include "labels.h"

#include <bpf/bpf_endian.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

#define NEXT_PROGRAM -1
#define ETHERNET_BYTES 14
#define ETHERTYPE_IPV6 0x86dd
#define LABEL_MASK 0xfffff

/* By the socket's cookie. Those of closed sockets age out. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 65536);
	__type(key, u64);
	__type(value, struct ccp_label);
} mlcc_labels SEC(".maps");

SEC("tc")
int mlcc_relabels(struct __sk_buff *skb)
{
	struct bpf_sock *sk = skb->sk;
	struct bpf_tcp_sock *tp;
	struct ccp_label *label;
	u32 first_word, at_offset;
	u64 cookie;

	if (skb->protocol != bpf_htons(ETHERTYPE_IPV6) || !sk || !(sk = bpf_sk_fullsock(sk)))
		return NEXT_PROGRAM;
	cookie = bpf_get_socket_cookie(skb);
	label = bpf_map_lookup_elem(&mlcc_labels, &cookie);
	if (!label || !(tp = bpf_tcp_sock(sk)))
		return NEXT_PROGRAM;
	if (label->current != label->next &&
	    (!tp->packets_out || bpf_ktime_get_ns() > label->due_ns))
		label->current = label->next;
	/* The two reads differ on a device that has no Ethernet header. */
	if (!label->current ||
	    bpf_skb_load_bytes_relative(skb, 0, &first_word, 4, BPF_HDR_START_NET) ||
	    bpf_skb_load_bytes(skb, ETHERNET_BYTES, &at_offset, 4) || at_offset != first_word)
		return NEXT_PROGRAM;
	first_word = (first_word & ~bpf_htonl(LABEL_MASK)) | bpf_htonl(label->current & LABEL_MASK);
	bpf_skb_store_bytes(skb, ETHERNET_BYTES, &first_word, 4, 0);
	return NEXT_PROGRAM;
}
