/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#ifndef CCP_ADDRESSES_H
#define CCP_ADDRESSES_H

#include "../ccp/platform.h"

/* Into 16 zeroed bytes each. IPv4 addresses are mapped: ::ffff:a.b.c.d. */
CCP_INLINE void ccp_read_addresses(const struct sock *sk, u32 *src, u32 *dst)
{
	if (!ccp_read_ipv6(sk, src, dst)) {
		src[2] = dst[2] = 0xffff0000;
		src[3] = sk->__sk_common.skc_rcv_saddr;
		dst[3] = sk->__sk_common.skc_daddr;
	}
}

#endif
