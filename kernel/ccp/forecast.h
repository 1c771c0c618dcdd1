/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Finds a job's place among the bursts that its agent has forecast. */
#ifndef CCP_FORECAST_H
#define CCP_FORECAST_H

#include "board.h"

struct ccp_lookup {
	struct ccp_job *job;
	u64 burst_acked;
};

/* Steps over a forecast burst that the bytes before the current one account for. */
static long ccp_skip_burst(u64 i, void *context)
{
	const struct ccp_lookup *lookup = context;
	struct ccp_job *job = lookup->job;
	const struct ccp_expected_burst *next =
		&job->forecast.bursts[(i + 1) % CCP_FORECAST_BURSTS];
	u64 sent = ccp_excess(lookup->burst_acked, job->expected_from);

	if (!sent || sent < job->expected.least)
		return 1;
	job->expected_from += sent < job->expected.usual + next->least ? sent : job->expected.usual;
	job->expected = *next;
	return 0;
}

/* The bytes that the job has delivered of the forecast burst that is under way. */
CCP_INLINE u64 ccp_delivered_of_burst(struct ccp_job *job)
{
	struct ccp_lookup lookup = {job, READ_ONCE(job->burst_acked)};
	u32 version = READ_ONCE(job->forecast_version);

	if (job->looked_up_at != lookup.burst_acked || job->looked_up_version != version) {
		job->looked_up_at = lookup.burst_acked;
		job->looked_up_version = version;
		job->expected_from = job->forecast.from;
		job->expected = job->forecast.bursts[0];
		ccp_loop(CCP_FORECAST_BURSTS - 1, ccp_skip_burst, &lookup);
	}
	return ccp_excess(READ_ONCE(job->acked), job->expected_from);
}

#endif
