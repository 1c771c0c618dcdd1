// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Lowers the window in the ACKs of the downloads that the agent names, as they leave their device.
 * The sockets know nothing of it, so once the program is gone, their next ACK opens the window.
 */
#include "maps.h"
#include "../tcp/downloads.h"

#include <bpf/bpf_endian.h>

#define CCP_MAX_DOWNLOADS 16384
#define TCX_NEXT -1
#define ETH_P_IP 0x0800
#define IPPROTO_TCP 6
#define IPV6_HEADER 40

struct ip_start {
	u8 version_length, unused[5], next_header, unused2[2], protocol;
};

struct tcp_start {
	u32 ports, seq, ack;
	u16 flags, window, checksum;
};

#define TCP_SYN_RST_ACK 0x16
#define TCP_ACK 0x10

/* By the socket's cookie. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, CCP_MAX_DOWNLOADS);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, u64);
	__type(value, struct ccp_download);
} mlcc_downloads SEC(".maps");

/* 0 unless the packet is plain TCP, as it is not after IPsec or a tunnel. */
CCP_INLINE u32 tcp_offset(struct __sk_buff *skb)
{
	const struct sk_buff *whole = *(struct sk_buff *const *)&skb;
	u32 start = BPF_CORE_READ(whole, head) + BPF_CORE_READ(whole, network_header) -
		    BPF_CORE_READ(whole, data);
	struct ip_start ip;

	if (bpf_skb_load_bytes(skb, start, &ip, sizeof(ip)))
		return 0;
	if (skb->protocol == bpf_htons(ETH_P_IP))
		return ip.protocol == IPPROTO_TCP ? start + 4 * (ip.version_length & 15) : 0;
	return ip.next_header == IPPROTO_TCP ? start + IPV6_HEADER : 0;
}

SEC("tc")
int mlcc_holds(struct __sk_buff *skb)
{
	u64 cookie = bpf_get_socket_cookie(skb);
	struct ccp_download *download = bpf_map_lookup_elem(&mlcc_downloads, &cookie);
	struct ccp_shared *shared = download ? find_shared() : NULL;
	struct bpf_sock *sk = skb->sk;
	struct tcp_sock *tp = shared && sk ? bpf_skc_to_tcp_sock(sk) : NULL;
	u32 at = tp ? tcp_offset(skb) : 0, scale, window;
	struct tcp_start tcp;
	struct ccp_ack ack;
	u16 field;

	if (!at || bpf_skb_load_bytes(skb, at, &tcp, sizeof(tcp)) ||
	    (bpf_ntohs(tcp.flags) & TCP_SYN_RST_ACK) != TCP_ACK)
		return TCX_NEXT;
	scale = BPF_CORE_READ_BITFIELD_PROBED(tp, rx_opt.rcv_wscale) & 15;
	ack = (struct ccp_ack){bpf_ntohl(tcp.ack), (u32)bpf_ntohs(tcp.window) << scale, tp->advmss};
	if (!download->least_rtt_ns) {
		download->least_rtt_ns = 1000ULL * tp->rtt_min.s[0].v + 1;
		download->edge = ack.next + ack.window;
	}
	window = ccp_download_window(&shared->board, download, ack, bpf_ktime_get_ns());
	field = bpf_htons((window + (1 << scale) - 1) >> scale);
	if (field != tcp.window &&
	    !bpf_l4_csum_replace(skb, at + __builtin_offsetof(struct tcp_start, checksum),
				 tcp.window, field, sizeof(field)))
		bpf_skb_store_bytes(skb, at + __builtin_offsetof(struct tcp_start, window), &field,
				    sizeof(field), 0);
	return TCX_NEXT;
}
