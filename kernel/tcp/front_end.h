/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What a front end (bpf/, module/, user/) provides. */
#ifndef CCP_FRONT_END_H
#define CCP_FRONT_END_H

#include "socket.h"

/* Each returns whether the message is on its way. One that is not urgent may wake nobody. */
CCP_INLINE bool ccp_send_create(const struct ccp_parts *p);
CCP_INLINE bool ccp_send_report(const struct ccp_parts *p, const struct ccp_program *program);
CCP_INLINE bool ccp_send(const struct ccp_parts *p, void *message, u32 size, bool urgent);
/* To the relay, which it wakes. */
CCP_INLINE void ccp_send_claim(const struct ccp_parts *p, struct ccp_claim_message *message);

CCP_INLINE void ccp_count_fault(const struct ccp_parts *p);

/* The IPv4 type of service or the IPv6 traffic class, whichever the socket's packets carry. */
CCP_INLINE u8 ccp_get_tos(const struct ccp_parts *p);
CCP_INLINE bool ccp_set_tos(const struct ccp_parts *p, u8 tos);

#endif
