/* SPDX-License-Identifier: MIT */
#ifndef MLCC_AGENT_H
#define MLCC_AGENT_H

#include "page.h"

/* If anything fails there is no page, and then no queue pair is followed. */
void agent_attach(void);
/* Returns once the lane has its labels, or it is clear that none will come soon. */
void agent_await_labels(const struct lane *lanes);

#endif
