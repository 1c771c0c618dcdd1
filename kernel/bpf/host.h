/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* All that the binding sees of the C code. Its Rust declarations are generated from this file. */
#ifndef CCP_BPF_HOST_H
#define CCP_BPF_HOST_H

#include "paths.h"
#include "sensor.h"
#include "shared.h"
#include "../ccp/messages.h"
#include "../ccp/ranks.h"

enum ccp_verdict ccp_bpf_deliver(struct ccp_shared *shared, struct ccp_mailbox *mailboxes, u32 sid,
				 const u8 *message, size_t size, u64 now_ns);

#endif
