/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Marks a socket's packets with its job's class. Class 0 is served first.
 */
#ifndef CCP_CLASSES_H
#define CCP_CLASSES_H

#include "bursts.h"

#define CCP_ECN_BITS 3

/* The class of `dscp`, or the number of classes if it is none of them. */
CCP_INLINE u32 ccp_class_of_dscp(const struct ccp_plan *plan, u32 count, u8 dscp)
{
	u32 i;

	for (i = 0; i < CCP_MAX_CLASSES; i++)
		if (i >= count || plan->dscp[i] == dscp)
			break;
	return i;
}

CCP_INLINE void ccp_set_dscp(const struct ccp_parts *p, u8 dscp)
{
	struct ccp_member *m = &p->socket->member;

	if (dscp != m->dscp && ccp_set_tos(p, dscp << 2 | (ccp_get_tos(p) & CCP_ECN_BITS)))
		m->dscp = dscp;
}

/* Gives the socket its owner's mark back, unless the owner has set another since. */
CCP_INLINE void ccp_unmark(const struct ccp_parts *p)
{
	struct ccp_member *m = &p->socket->member;

	if (m->dscp == m->own_dscp)
		return;
	if (ccp_get_tos(p) >> 2 == m->dscp)
		ccp_set_dscp(p, m->own_dscp);
	m->own_dscp = m->dscp;
	m->class = 0;
}

/* The owner's own mark stays if it is none of the plan's. If it is, the socket goes no higher. */
CCP_INLINE void ccp_mark(const struct ccp_parts *p)
{
	const struct ccp_plan *plan = &ccp_job_of(p)->plan;
	u32 count = ccp_min(READ_ONCE(plan->class_count), CCP_MAX_CLASSES);
	struct ccp_member *m = &p->socket->member;
	u8 dscp = ccp_get_tos(p) >> 2;
	u32 own_class = 0;

	if (dscp != m->dscp) {
		m->dscp = dscp;
		/* The agent puts sockets that only receive into the first class, for their ACKs. */
		m->own_dscp = dscp == plan->dscp[0] ? 0 : dscp;
	}
	if (m->own_dscp)
		own_class = ccp_class_of_dscp(plan, count, m->own_dscp);
	if (own_class >= count)
		return;
	/* ACKs, control messages and the probe after a timeout must not queue behind a burst. */
	m->class = ccp_max(m->busy && !p->window->timed_out ? plan->level : 0, own_class);
	ccp_set_dscp(p, plan->dscp[m->class % CCP_MAX_CLASSES]);
}

#endif
