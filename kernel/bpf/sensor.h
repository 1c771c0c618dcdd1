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
