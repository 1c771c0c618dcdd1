/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The CCP machine: runs a datapath program once per ACK.
 *
 *	for each event:  run its condition; if true, run its body, and stop unless falling through
 *
 * All registers are u64 and live in one file, so an operand is one index. Code only jumps forward,
 * so a run ends within the program's length. Every index is checked where it is used: the code
 * sits in memory that the agent may rewrite during a run, and that must never be worse than a
 * wrong result. docs/research/datapath.md lists where this differs from libccp.
 */
#ifndef CCP_MACHINE_H
#define CCP_MACHINE_H

#include "protocol.h"

enum ccp_register {
	CCP_REG_CONTROL = 0,
	CCP_REG_REPORT = CCP_REG_CONTROL + CCP_BANK,
	CCP_REG_TEMPORARY = CCP_REG_REPORT + CCP_BANK,
	CCP_REG_LOCAL = CCP_REG_TEMPORARY + CCP_BANK,

	/* Implicit registers, in wire order. */
	CCP_REG_EVENT = CCP_REG_LOCAL + CCP_LOCALS,
	CCP_REG_FALL_THROUGH,
	CCP_REG_SHOULD_REPORT,
	CCP_REG_MICROS,
	CCP_REG_CWND, /* bytes */
	CCP_REG_RATE, /* bytes per second; 0 is unpaced */

	/* Primitives, in wire order. The caller loads them before a run. */
	CCP_REG_BYTES_ACKED,
	CCP_REG_BYTES_MISORDERED,
	CCP_REG_ECN_BYTES,
	CCP_REG_ECN_PACKETS,
	CCP_REG_LOST_PACKETS,
	CCP_REG_NOW_US,
	CCP_REG_PACKETS_ACKED,
	CCP_REG_PACKETS_MISORDERED,
	CCP_REG_BYTES_IN_FLIGHT,
	CCP_REG_BYTES_PENDING,
	CCP_REG_PACKETS_IN_FLIGHT,
	CCP_REG_RATE_INCOMING,
	CCP_REG_RATE_OUTGOING,
	CCP_REG_RTT_US,
	CCP_REG_WAS_TIMEOUT,

	CCP_REGS,
	CCP_REG_IMMEDIATE = CCP_REGS, /* as an operand: the value is in the instruction */
};

/* The registers that a program can declare: control, then report. */
#define CCP_DECLARED CCP_REG_TEMPORARY

/* Instructions of all programs together. The longest install message decodes to under 8,192. */
#define CCP_CODE_SIZE 32768

struct ccp_instruction {
	u8 op, result, left, right;
	u32 left_value, right_value;
};

struct ccp_program {
	u32 uid;
	u32 start, length; /* in the code */
	u32 report_count;
	u32 volatile_mask; /* the declared registers that a report resets */
	u32 initial[CCP_DECLARED];
};

struct ccp_machine {
	u64 regs[CCP_REGS];
	u64 micros_zero_us;
	/* Of the run in progress. Held here, where the verifier does not track their values. */
	u32 pc, end;
	u32 faulted;
};

enum ccp_outcome {
	CCP_RAN,
	CCP_RAN_AND_REPORTS,
	CCP_FAULTED, /* overflow, underflow or division by zero; Cwnd and Rate are as before */
};

struct ccp_run {
	struct ccp_machine *machine;
	const struct ccp_instruction *code;
};

CCP_INLINE u64 ccp_operand(const struct ccp_machine *m, u64 index, u32 immediate)
{
	ccp_opaque(index);
	return index < CCP_REGS ? m->regs[index] : immediate;
}

/* The later of two 32-bit sequence numbers, where 0 means none. */
CCP_INLINE u64 ccp_max_wrap(u64 a, u64 b)
{
	if (!a || !b)
		return a | b;
	return (s32)((u32)a - (u32)b) > 0 ? (u32)a : (u32)b;
}

/* Runs one instruction, and returns 1 to end the run. It is a step of ccp_loop(). */
static long ccp_step(u64 iteration, void *context)
{
	const struct ccp_run *run = context;
	struct ccp_machine *m = run->machine;
	const struct ccp_instruction *insn;
	u64 a, b, result, value;
	u32 pc = m->pc;

	if (pc >= m->end)
		return 1;
	m->pc = pc + 1;
	insn = &run->code[pc % CCP_CODE_SIZE];
	a = ccp_operand(m, insn->left, insn->left_value);
	b = ccp_operand(m, insn->right, insn->right_value);
	result = insn->result;
	ccp_opaque(result);
	if (result >= CCP_REGS)
		goto fault;

	switch (insn->op) {
	case CCP_OP_BIND:
		value = b;
		break;
	case CCP_OP_SKIP:
		if (!a)
			m->pc += b;
		return 0;
	case CCP_OP_STOP:
		return !a;
	case CCP_OP_ADD:
		value = a + b;
		if (value < a)
			goto fault;
		break;
	case CCP_OP_SUB:
		if (b > a)
			goto fault;
		value = a - b;
		break;
	case CCP_OP_MUL:
		value = a * b;
		ccp_opaque(value); /* or the check becomes a 128-bit product, which eBPF lacks */
		if ((a | b) >> 32 && b && ccp_div(value, b) != a)
			goto fault;
		break;
	case CCP_OP_DIV:
		if (!b)
			goto fault;
		value = ccp_div(a, b);
		break;
	case CCP_OP_EQUAL:
		value = a == b;
		break;
	case CCP_OP_GREATER:
		value = a > b;
		break;
	case CCP_OP_LESS:
		value = a < b;
		break;
	case CCP_OP_MAX:
		value = ccp_max(a, b);
		break;
	case CCP_OP_MIN:
		value = ccp_min(a, b);
		break;
	case CCP_OP_MAX_WRAP:
		value = ccp_max_wrap(a, b);
		break;
	case CCP_OP_EWMA: /* `a` tenths of the old value stay; the first sample is taken whole */
		value = m->regs[result];
		value = value ? ccp_div(a * value + (10 - a) * b, 10) : b;
		break;
	case CCP_OP_IF:
		value = a ? b : m->regs[result];
		break;
	case CCP_OP_NOT_IF:
		value = a ? m->regs[result] : b;
		break;
	default:
		return 0;
	}
	m->regs[result] = value;
	return 0;
fault:
	m->faulted = true;
	return 1;
}

/* Cwnd and Rate carry over from the previous program. */
CCP_INLINE void ccp_machine_start(struct ccp_machine *m, const struct ccp_program *program,
				  u64 now_us)
{
	int i;

	for (i = 0; i < CCP_DECLARED; i++)
		m->regs[i] = program->initial[i];
	for (i = 0; i < CCP_LOCALS; i++)
		WRITE_ONCE(m->regs[CCP_REG_LOCAL + i], 0);
	m->micros_zero_us = now_us;
}

CCP_INLINE enum ccp_outcome ccp_machine_run(struct ccp_machine *m,
					    const struct ccp_program *program,
					    const struct ccp_instruction *code, u64 now_us)
{
	struct ccp_run run = {m, code};
	u64 cwnd = m->regs[CCP_REG_CWND], rate = m->regs[CCP_REG_RATE];

	m->regs[CCP_REG_EVENT] = 0;
	m->regs[CCP_REG_FALL_THROUGH] = 0;
	m->regs[CCP_REG_SHOULD_REPORT] = 0;
	m->regs[CCP_REG_MICROS] = now_us - m->micros_zero_us;
	m->pc = program->start;
	m->end = program->start + program->length;
	m->faulted = false;

	ccp_loop(CCP_CODE_SIZE, ccp_step, &run);

	m->micros_zero_us = now_us - m->regs[CCP_REG_MICROS];
	if (m->faulted || !m->regs[CCP_REG_CWND])
		m->regs[CCP_REG_CWND] = cwnd;
	if (m->faulted || !m->regs[CCP_REG_RATE])
		m->regs[CCP_REG_RATE] = rate;
	if (m->faulted)
		return CCP_FAULTED;
	return m->regs[CCP_REG_SHOULD_REPORT] ? CCP_RAN_AND_REPORTS : CCP_RAN;
}

CCP_INLINE void ccp_machine_fill_report(const struct ccp_machine *m,
					const struct ccp_program *program, u32 sid,
					struct ccp_measure *msg)
{
	int i;

	/* A count of 0 would say that the flow has closed. */
	ccp_fill_measure_header(msg, sid, program->uid,
				ccp_min(ccp_max(program->report_count, 1), CCP_BANK));
	for (i = 0; i < CCP_BANK; i++)
		msg->values[i] = m->regs[CCP_REG_REPORT + i];
}

/* Call this only for a report that was sent. The sums of a lost one then run on into the next. */
CCP_INLINE void ccp_machine_reported(struct ccp_machine *m, const struct ccp_program *program)
{
	int i;

	/* Without a branch per register, which would give the verifier 2^32 paths to prune. */
	for (i = 0; i < CCP_DECLARED; i++) {
		u64 keep = (u64)(program->volatile_mask >> i & 1) - 1;

		ccp_opaque(keep);
		m->regs[i] = (m->regs[i] & keep) | (program->initial[i] & ~keep);
	}
}

#endif
