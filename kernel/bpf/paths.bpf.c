// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Moves a live connection to another of the fabric's paths, by changing a field that switches hash.
 *
 *	in VXLAN or Geneve   the outer source port, which the receiver ignores
 *	IPv6                 the flow label, likewise
 *	IPv4                 the source port, which the receiver's twin of this program restores
 *
 * The twin keeps no state. A reserved flag marks the packet, and the unused urgent pointer holds
 *the difference of the ports, such that the checksum stays as it was.
 *
 * No mark can cost a connection. Only new data gets one, and never a retransmission, an ACK or a
 * SYN. It is dropped at a timeout, at heavy loss, and when the peer resets the marked port.
 */
#include "kernel_types.h"
#include "paths.h"

#include <bpf/bpf_endian.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

#define TCX_NEXT -1
#define TCX_DROP 2
#define ETHERNET_BYTES 14
#define ETH_P_IP 0x0800
#define ETH_P_IPV6 0x86dd
#define IPPROTO_TCP 6
#define IPPROTO_UDP 17
#define IP_FRAGMENT 0x3fff
#define LABEL_MASK 0xfffff
#define VXLAN_PORT 4789
#define LINUX_VXLAN_PORT 8472
#define GENEVE_PORT 6081
#define CHECKSUM_PARTIAL 3

#define TCP_KINDS 0x0837 /* MOVED, URG, ACK, RST, SYN and FIN */
#define TCP_MOVED 0x0800
#define TCP_ACK 0x0010
#define TCP_RST 0x0004

/* After a silence this long, no packet is left in a queue for the next to overtake. */
#define SILENCE_NS 20000000
/* Linux waits longer than this for a timeout, and less for a fast retransmission. */
#define TIMEOUT_NS 150000000
/* Each retransmission adds this much, and each new packet takes 1. So a third of them must be lost.
 */
#define DOUBT_PER_LOSS 3
#define MAX_DOUBT 192

struct ipv4 {
	u8 version_length, tos;
	u16 length, id, fragment;
	u8 hops_left, protocol;
	u16 checksum;
	u32 source, destination;
};

struct ipv6 {
	u32 first_word;
	u16 length;
	u8 protocol, hops_left;
	u32 source[4], destination[4];
};

struct tcp {
	u16 source_port, destination_port;
	u32 seq, ack;
	u16 flags, window, checksum, urgent;
};

struct udp {
	u16 source_port, destination_port, length, checksum;
	u8 geneve_options, unused[7]; /* the tunnel's own header */
};

/* One level of a packet's headers. */
struct level {
	struct ccp_ends ends;
	u32 ip_at, transport_at, first_word;
	u8 protocol, hops_left, is_ipv6;
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 65536);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, struct ccp_ends);
	__type(value, struct ccp_route);
} mlcc_routes SEC(".maps");

/* Of the Ethernet frame that begins at `at`. */
CCP_INLINE bool read_level(struct __sk_buff *skb, u32 at, struct level *level)
{
	struct ipv4 ipv4;
	struct ipv6 ipv6;
	u16 type;

	*level = (struct level){.ip_at = at + ETHERNET_BYTES};
	if (bpf_skb_load_bytes(skb, level->ip_at - sizeof(type), &type, sizeof(type)))
		return false;
	if (type == bpf_htons(ETH_P_IP)) {
		if (bpf_skb_load_bytes(skb, level->ip_at, &ipv4, sizeof(ipv4)) ||
		    ipv4.fragment & bpf_htons(IP_FRAGMENT))
			return false;
		level->ends.source[2] = level->ends.destination[2] = bpf_htonl(0xffff);
		level->ends.source[3] = ipv4.source;
		level->ends.destination[3] = ipv4.destination;
		level->transport_at = level->ip_at + 4 * (ipv4.version_length & 15);
		level->protocol = ipv4.protocol;
		level->hops_left = ipv4.hops_left;
	} else if (type == bpf_htons(ETH_P_IPV6)) {
		if (bpf_skb_load_bytes(skb, level->ip_at, &ipv6, sizeof(ipv6)))
			return false;
		__builtin_memcpy(&level->ends, ipv6.source, 2 * sizeof(ipv6.source));
		level->transport_at = level->ip_at + sizeof(ipv6);
		level->first_word = bpf_ntohl(ipv6.first_word);
		level->protocol = ipv6.protocol;
		level->hops_left = ipv6.hops_left;
		level->is_ipv6 = true;
	} else {
		return false;
	}
	return !bpf_skb_load_bytes(skb, level->transport_at, &level->ends.source_port, 4);
}

/* Where the frame inside begins; 0 unless it is a tunnel's packet. */
CCP_INLINE u32 inner_frame(struct __sk_buff *skb, const struct level *outer, struct udp *udp)
{
	u16 port = bpf_ntohs(outer->ends.destination_port);

	if (outer->protocol != IPPROTO_UDP ||
	    (port != VXLAN_PORT && port != LINUX_VXLAN_PORT && port != GENEVE_PORT) ||
	    bpf_skb_load_bytes(skb, outer->transport_at, udp, sizeof(*udp)))
		return 0;
	return outer->transport_at + sizeof(*udp) +
	       (port == GENEVE_PORT ? 4 * (udp->geneve_options & 63) : 0);
}

/* a + b + c in ones' complement, as checksums add. The order of the bytes does not matter. */
CCP_INLINE u16 add(u16 a, u16 b, u16 c)
{
	u32 sum = a + b + c;

	sum = (sum & 0xffff) + (sum >> 16);
	return sum + (sum >> 16);
}

CCP_INLINE void set_port(struct __sk_buff *skb, u32 at, struct tcp *tcp, u16 port)
{
	tcp->urgent = add(tcp->source_port, ~port, (u16)~bpf_htons(TCP_MOVED));
	tcp->source_port = port;
	tcp->flags |= bpf_htons(TCP_MOVED);
	bpf_skb_store_bytes(skb, at, tcp, sizeof(*tcp), 0);
}

CCP_INLINE void restore_port(struct __sk_buff *skb, u32 at, struct tcp *tcp)
{
	tcp->source_port = add(tcp->source_port, tcp->urgent, bpf_htons(TCP_MOVED));
	tcp->urgent = 0;
	tcp->flags &= ~bpf_htons(TCP_MOVED);
	bpf_skb_store_bytes(skb, at, tcp, sizeof(*tcp), 0);
}

/* A checksum that segmentation or the NIC is still to make has not counted the port yet. */
CCP_INLINE void set_outer_port(struct __sk_buff *skb, u32 at, struct udp *udp, u16 port)
{
	const struct sk_buff *whole = *(struct sk_buff *const *)&skb;
	bool is_made_later = skb->gso_size ||
			     (BPF_CORE_READ_BITFIELD_PROBED(whole, ip_summed) == CHECKSUM_PARTIAL &&
			      BPF_CORE_READ(whole, head) + BPF_CORE_READ(whole, csum_start) ==
				      BPF_CORE_READ(whole, data) + at);

	if (udp->checksum && !is_made_later)
		udp->checksum = add(udp->checksum, udp->source_port, ~port);
	udp->source_port = port;
	bpf_skb_store_bytes(skb, at, udp, 8, 0);
}

/* The mark for a packet with this data. A connection's packets leave one at a time. */
CCP_INLINE u32 mark_for(struct ccp_route *route, u32 seq, u32 bytes)
{
	u64 now_ns = bpf_ktime_get_ns(), silence_ns = now_ns - route->sent_ns;

	if (route->sent_ns && (s32)(seq - route->next_seq) < 0) {
		route->doubt = ccp_min(route->doubt + DOUBT_PER_LOSS, MAX_DOUBT);
		if (route->mark && (silence_ns > TIMEOUT_NS || route->doubt == MAX_DOUBT))
			route->mark = route->next = 0;
		return 0;
	}
	if (route->mark != route->next && (silence_ns > SILENCE_NS || now_ns > route->due_ns)) {
		route->mark = route->next;
		route->doubt = 0;
	}
	route->doubt -= route->doubt > 0;
	route->next_seq = seq + bytes;
	route->sent_ns = now_ns;
	return route->mark;
}

SEC("tcx/egress")
int mlcc_moves(struct __sk_buff *skb)
{
	struct level outer, inner;
	struct ccp_route *route;
	u32 frame, header_end, mark;
	struct udp udp = {};
	struct tcp tcp;

	if (!read_level(skb, 0, &outer))
		return TCX_NEXT;
	inner = outer;
	if (((frame = inner_frame(skb, &outer, &udp)) && !read_level(skb, frame, &inner)) ||
	    inner.protocol != IPPROTO_TCP ||
	    !(route = bpf_map_lookup_elem(&mlcc_routes, &inner.ends)) || route->is_decoy ||
	    bpf_skb_load_bytes(skb, inner.transport_at, &tcp, sizeof(tcp)))
		return TCX_NEXT;
	header_end = inner.transport_at + 4 * (bpf_ntohs(tcp.flags) >> 12);
	if (skb->len <= header_end || (bpf_ntohs(tcp.flags) & TCP_KINDS) != TCP_ACK || tcp.urgent)
		return TCX_NEXT;
	if (frame)
		route->outer = outer.ends;
	route->label = outer.first_word & LABEL_MASK;
	route->hops_left = outer.hops_left;
	if (!(mark = mark_for(route, bpf_ntohl(tcp.seq), skb->len - header_end)))
		return TCX_NEXT;
	if (frame) {
		set_outer_port(skb, outer.transport_at, &udp, bpf_htons(mark));
	} else if (outer.is_ipv6) {
		u32 word = bpf_htonl((outer.first_word & ~LABEL_MASK) | (mark & LABEL_MASK));

		bpf_skb_store_bytes(skb, outer.ip_at, &word, sizeof(word), 0);
	} else {
		set_port(skb, outer.transport_at, &tcp, bpf_htons(mark));
	}
	return TCX_NEXT;
}

/* Returns whether the reset was of a port that only the agent knows. */
CCP_INLINE bool note_reset(const struct ccp_ends *from)
{
	struct ccp_ends ends = {.source_port = from->destination_port,
				.destination_port = from->source_port};
	struct ccp_route *decoy, *route;

	__builtin_memcpy(ends.source, from->destination, sizeof(ends.source));
	__builtin_memcpy(ends.destination, from->source, sizeof(ends.source));
	if (!(decoy = bpf_map_lookup_elem(&mlcc_routes, &ends)) || !decoy->is_decoy)
		return false;
	decoy->was_reset = true;
	ends.source_port = decoy->own_port;
	if ((route = bpf_map_lookup_elem(&mlcc_routes, &ends)))
		route->mark = route->next = 0;
	return true;
}

SEC("tcx/ingress")
int mlcc_restores(struct __sk_buff *skb)
{
	struct level level;
	struct tcp tcp;

	if (!read_level(skb, 0, &level) || level.protocol != IPPROTO_TCP || level.is_ipv6 ||
	    bpf_skb_load_bytes(skb, level.transport_at, &tcp, sizeof(tcp)))
		return TCX_NEXT;
	if ((bpf_ntohs(tcp.flags) & TCP_KINDS) == (TCP_MOVED | TCP_ACK))
		restore_port(skb, level.transport_at, &tcp);
	else if (tcp.flags & bpf_htons(TCP_RST) && note_reset(&level.ends))
		return TCX_DROP;
	return TCX_NEXT;
}
