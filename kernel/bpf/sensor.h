/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the sensor and the agent tell each other. */
#ifndef CCP_BPF_SENSOR_H
#define CCP_BPF_SENSOR_H

#include "../ccp/platform.h"

/* A process has put bulk data into a socket, or taken it out. */
struct ccp_bulk_event {
	u64 inode;
	u32 pid, unused;
};

/* Each part applies only to a socket that is still as the agent believes. */
struct ccp_socket_change {
	u8 old_control[16], new_control[16];
	u64 old_marks; /* a bit for each DSCP */
	u32 new_mark, unused;
};

/* A connection, after any change. */
struct ccp_socket_facts {
	u64 inode, cookie, bytes_acked;
	u32 local[4], remote[4]; /* IPv4 addresses are mapped */
	u16 local_port, remote_port; /* in network order */
	u32 routed_device; /* that of its route */
	u32 last_device; /* of its namespace, that its latest packet passed; 0 if none was seen */
	u32 mark;
	u8 control[16];
};

/* That one pass over a namespace's sockets can ask about. */
#define CCP_ASKED_SOCKETS 16384

/* The start of a variable, as "NAME=". It is a key of an LPM trie. */
struct ccp_variable {
	u32 bits;
	u8 text[32];
};

/* A value may have 256 characters, of up to four bytes each. */
#define CCP_VARIABLE_BYTES 1088
#define CCP_ENVIRONMENT_BYTES 1024

/* Strings as in /proc/PID/environ. The last may start anywhere in the first part. */
struct ccp_environment {
	u32 size;
	u8 text[CCP_ENVIRONMENT_BYTES + CCP_VARIABLE_BYTES];
};

#endif
