/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The CCP wire protocol, and our additions to it. docs/research/datapath.md has both. */
#ifndef CCP_PROTOCOL_H
#define CCP_PROTOCOL_H

#include "platform.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "messages are little-endian, and are read and written in place"
#endif

enum ccp_message_type {
	CCP_MSG_CREATE,
	CCP_MSG_MEASURE,
	CCP_MSG_INSTALL,
	CCP_MSG_UPDATE,
	CCP_MSG_CHANGE_PROGRAM,
	CCP_MSG_READY,
	/* Ours, numbered well clear of the standard ones. */
	CCP_MSG_ATTACH = 64, /* a new agent: forget all programs, and announce every flow again */
	CCP_MSG_LEASE, /* u32: microseconds for which the agent's word holds from now */
	/* For jobs. plan.h has their bodies. */
	CCP_MSG_JOIN,
	CCP_MSG_PLAN,
	CCP_MSG_FORECAST,
	CCP_MSG_GRANT,
	CCP_MSG_BURST,
	CCP_MSG_PROGRESS,
	CCP_MSG_OUTLASTED,
	CCP_MSG_WATCH, /* the header's `sid` is the inode of a socket that keeps its own control */
	CCP_MSG_CLAIM,
};

enum ccp_opcode {
	CCP_OP_ADD,
	CCP_OP_BIND,
	CCP_OP_DEF,
	CCP_OP_DIV,
	CCP_OP_EQUAL,
	CCP_OP_EWMA,
	CCP_OP_GREATER,
	CCP_OP_IF,
	CCP_OP_LESS,
	CCP_OP_MAX,
	CCP_OP_MAX_WRAP,
	CCP_OP_MIN,
	CCP_OP_MUL,
	CCP_OP_NOT_IF,
	CCP_OP_SUB,
	/* Never on the wire: an event becomes "condition, SKIP, body, STOP". */
	CCP_OP_SKIP,
	CCP_OP_STOP,
};

enum ccp_operand_class {
	CCP_CLASS_CONTROL,
	CCP_CLASS_IMMEDIATE,
	CCP_CLASS_IMPLICIT,
	CCP_CLASS_LOCAL,
	CCP_CLASS_PRIMITIVE,
	CCP_CLASS_VOLATILE_REPORT,
	CCP_CLASS_REPORT,
	CCP_CLASS_TEMPORARY,
	CCP_CLASS_VOLATILE_CONTROL,
};

/* Portus's compiler allows 16 control, report and temporary registers, and 6 locals. */
#define CCP_BANK 16
#define CCP_LOCALS 8

/* What `+infinity` compiles to. */
#define CCP_INFINITY 0xffffffffULL

struct ccp_header {
	u16 type;
	u16 length; /* of the whole message */
	u32 sid;
};

struct ccp_create {
	struct ccp_header header;
	u32 init_cwnd_bytes;
	u32 mss;
	u32 src_ip, src_port, dst_ip, dst_port; /* in network order; of IPv6, the last four bytes */
	char algorithm[64];
	/* Ours. Portus ignores what follows the name. IPv4 addresses are mapped: ::ffff:a.b.c.d. */
	u32 src_ip6[4], dst_ip6[4];
};

struct ccp_measure {
	struct ccp_header header;
	u32 program_uid;
	u32 count; /* 0: the flow has closed */
	u64 values[CCP_BANK];
};

CCP_INLINE void ccp_fill_measure_header(struct ccp_measure *msg, u32 sid, u32 uid, u32 count)
{
	msg->header.type = CCP_MSG_MEASURE;
	msg->header.length = __builtin_offsetof(struct ccp_measure, values) + count * sizeof(u64);
	msg->header.sid = sid;
	msg->program_uid = uid;
	msg->count = count;
}

#endif
