// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Parses the agent's messages into the board and the mailboxes. It trusts none of their bytes. */
#include "messages.h"

#define EVENT_SIZE 16
#define INSTRUCTION_SIZE 16
#define UPDATE_SIZE 13

/* A def of this value means infinity. */
#define DEF_INFINITY 0x3fffffff

static u32 u32_at(const u8 *at)
{
	u32 value;

	__builtin_memcpy(&value, at, sizeof(value));
	return value;
}

/* The register that a five-byte operand names, or -1. */
static int decode_operand(const u8 *operand)
{
	static const struct {
		u8 first, count;
	} banks[] = {
		[CCP_CLASS_CONTROL] = {CCP_REG_CONTROL, CCP_BANK},
		[CCP_CLASS_VOLATILE_CONTROL] = {CCP_REG_CONTROL, CCP_BANK},
		[CCP_CLASS_REPORT] = {CCP_REG_REPORT, CCP_BANK},
		[CCP_CLASS_VOLATILE_REPORT] = {CCP_REG_REPORT, CCP_BANK},
		[CCP_CLASS_TEMPORARY] = {CCP_REG_TEMPORARY, CCP_BANK},
		[CCP_CLASS_LOCAL] = {CCP_REG_LOCAL, CCP_LOCALS},
		[CCP_CLASS_IMPLICIT] = {CCP_REG_EVENT, CCP_REG_BYTES_ACKED - CCP_REG_EVENT},
		[CCP_CLASS_PRIMITIVE] = {CCP_REG_BYTES_ACKED, CCP_REGS - CCP_REG_BYTES_ACKED},
	};
	u8 class = operand[0];
	u32 index = u32_at(operand + 1);

	if (class == CCP_CLASS_IMMEDIATE)
		return CCP_REG_IMMEDIATE;
	if (class > CCP_CLASS_VOLATILE_CONTROL || index >= banks[class].count)
		return -1;
	return banks[class].first + index;
}

static bool decode_instruction(const u8 *wire, struct ccp_instruction *insn)
{
	int result = decode_operand(wire + 1);
	int left = decode_operand(wire + 6);
	int right = decode_operand(wire + 11);

	if (wire[0] > CCP_OP_SUB || result < 0 || result >= CCP_REG_BYTES_ACKED || left < 0 ||
	    right < 0)
		return false;
	*insn = (struct ccp_instruction){
		wire[0], result, left, right, u32_at(wire + 7), u32_at(wire + 12),
	};
	return true;
}

/* An install message on its way to the unused end of the board. */
struct assembly {
	struct ccp_board *board;
	struct ccp_program *program;
	const u8 *instructions;
	u32 count;
};

static enum ccp_verdict emit(struct assembly *as, struct ccp_instruction insn)
{
	u32 at = as->program->start + as->program->length;

	if (at >= CCP_CODE_SIZE)
		return CCP_NO_ROOM;
	as->board->code[at] = insn;
	as->program->length++;
	return CCP_OK;
}

/* `range` is the u32 index of the first instruction, then the u32 count. */
static enum ccp_verdict emit_range(struct assembly *as, const u8 *range)
{
	u32 first = u32_at(range), count = u32_at(range + 4), i;
	enum ccp_verdict verdict = CCP_OK;
	struct ccp_instruction insn;

	if (first > as->count || count > as->count - first)
		return CCP_MALFORMED;
	for (i = first; i < first + count && !verdict; i++) {
		if (!decode_instruction(as->instructions + i * INSTRUCTION_SIZE, &insn))
			return CCP_MALFORMED;
		verdict = emit(as, insn);
	}
	return verdict;
}

static enum ccp_verdict emit_event(struct assembly *as, const u8 *event)
{
	struct ccp_instruction skip = {
		.op = CCP_OP_SKIP,
		.left = CCP_REG_EVENT,
		.right = CCP_REG_IMMEDIATE,
		.right_value = u32_at(event + 12) + 1, /* the body and its STOP */
	};
	struct ccp_instruction stop = {.op = CCP_OP_STOP, .left = CCP_REG_FALL_THROUGH};

	return emit_range(as, event) ?: emit(as, skip) ?: emit_range(as, event + 8) ?: emit(as, stop);
}

/* The defs that open a program give its registers' initial values. */
static enum ccp_verdict read_defs(struct assembly *as)
{
	struct ccp_program *program = as->program;
	struct ccp_instruction def;
	u32 i;

	for (i = 0; i < as->count; i++) {
		const u8 *wire = as->instructions + i * INSTRUCTION_SIZE;
		u8 class = wire[6];

		if (wire[0] != CCP_OP_DEF)
			break;
		if (!decode_instruction(wire, &def) || def.left >= CCP_DECLARED ||
		    def.right != CCP_REG_IMMEDIATE)
			return CCP_MALFORMED;
		program->initial[def.left] =
			def.right_value == DEF_INFINITY ? CCP_INFINITY : def.right_value;
		if (class == CCP_CLASS_VOLATILE_CONTROL || class == CCP_CLASS_VOLATILE_REPORT)
			program->volatile_mask |= 1U << def.left;
		if (def.left >= CCP_REG_REPORT)
			program->report_count =
				ccp_max(program->report_count, def.left - CCP_REG_REPORT + 1);
	}
	return CCP_OK;
}

static enum ccp_verdict install(struct ccp_board *board, const u8 *body, u32 size)
{
	struct assembly as = {.board = board};
	enum ccp_verdict verdict;
	u32 events, i;

	if (size < 12)
		return CCP_MALFORMED;
	events = u32_at(body + 4);
	as.count = u32_at(body + 8);
	if (!u32_at(body) ||
	    size != 12 + (u64)events * EVENT_SIZE + (u64)as.count * INSTRUCTION_SIZE)
		return CCP_MALFORMED;
	if (board->program_count >= CCP_MAX_PROGRAMS)
		return CCP_NO_ROOM;

	as.instructions = body + 12 + events * EVENT_SIZE;
	as.program = &board->programs[board->program_count];
	*as.program = (struct ccp_program){.uid = u32_at(body), .start = board->code_used};
	verdict = read_defs(&as);
	for (i = 0; i < events && !verdict; i++)
		verdict = emit_event(&as, body + 12 + i * EVENT_SIZE);
	if (verdict)
		return verdict;
	board->code_used += as.program->length;
	board->program_count++;
	return CCP_OK;
}

/* The mailbox field that an update sets, or -1. */
static int decode_field(const u8 *update)
{
	int reg = decode_operand(update);

	if (reg == CCP_REG_CWND)
		return CCP_FIELD_CWND;
	if (reg == CCP_REG_RATE)
		return CCP_FIELD_RATE;
	return reg < CCP_REG_REPORT ? reg : -1;
}

/* Writes `list`, a u32 count and that many updates, into a draft of the mailbox. */
static enum ccp_verdict read_updates(struct ccp_mailbox *draft, const u8 *list, u32 size)
{
	const u8 *update;

	if (size < 4 || size != 4 + (u64)u32_at(list) * UPDATE_SIZE)
		return CCP_MALFORMED;
	for (update = list + 4; update < list + size; update += UPDATE_SIZE) {
		int field = decode_field(update);

		if (field < 0)
			return CCP_MALFORMED;
		__builtin_memcpy(&draft->values[field], update + 5, sizeof(u64));
		draft->stamps[field] = draft->seq;
	}
	return CCP_OK;
}

static u32 next_seq(const struct ccp_mailbox *mailbox)
{
	/* An agent that died during a write left it odd. A stamp of 0 means "not set". */
	return (mailbox->seq | 1) + 1 ?: 2;
}

static void publish(struct ccp_mailbox *mailbox, struct ccp_mailbox *draft)
{
	u32 seq = draft->seq;

	draft->seq = mailbox->seq | 1;
	WRITE_ONCE(mailbox->seq, draft->seq);
	ccp_fence(&mailbox->seq);
	*mailbox = *draft;
	ccp_fence(&mailbox->seq);
	WRITE_ONCE(mailbox->seq, seq);
}

static enum ccp_verdict update(const struct ccp_board *board, struct ccp_mailbox *mailbox, u32 sid,
			       const u8 *body, u32 size)
{
	struct ccp_mailbox draft;

	if (!mailbox || mailbox->sid != sid || mailbox->epoch != board->epoch)
		return CCP_UNKNOWN_FLOW;
	draft = *mailbox;
	draft.seq = next_seq(mailbox);
	if (read_updates(&draft, body, size))
		return CCP_MALFORMED;
	publish(mailbox, &draft);
	return CCP_OK;
}

/* Program id 0, which portus never gives out, hands the flow back to the fallback. */
static enum ccp_verdict change_program(const struct ccp_board *board, struct ccp_mailbox *mailbox,
				       u32 sid, const u8 *body, u32 size)
{
	struct ccp_mailbox draft = {.sid = sid, .epoch = board->epoch};
	u32 uid, i;

	if (size < 4)
		return CCP_MALFORMED;
	if (!mailbox)
		return CCP_UNKNOWN_FLOW;
	uid = u32_at(body);
	for (i = 0; i < board->program_count; i++)
		if (board->programs[i].uid == uid)
			draft.program = i + 1;
	if (uid && !draft.program)
		return CCP_UNKNOWN_PROGRAM;
	draft.seq = draft.program_stamp = next_seq(mailbox);
	if (read_updates(&draft, body + 4, size - 4))
		return CCP_MALFORMED;
	publish(mailbox, &draft);
	return CCP_OK;
}

static enum ccp_verdict join(const struct ccp_board *board, struct ccp_mailbox *mailbox, u32 sid,
			     const u8 *body, u32 size)
{
	struct ccp_mailbox draft = {.sid = sid, .epoch = board->epoch};

	if (size != 8 || u32_at(body) >= CCP_MAX_JOBS || u32_at(body + 4) >= CCP_MAX_TRANSFERS)
		return CCP_MALFORMED;
	if (!mailbox)
		return CCP_UNKNOWN_FLOW;
	draft.job = u32_at(body) + 1;
	draft.transfer = u32_at(body + 4) + 1;
	draft.seq = draft.program_stamp = next_seq(mailbox);
	publish(mailbox, &draft);
	return CCP_OK;
}

/* These four take any values: the ACK path bounds each one where it uses it. */
static enum ccp_verdict set_plan(struct ccp_board *board, u32 job, const u8 *body, u32 size)
{
	if (job >= CCP_MAX_JOBS || size != sizeof(struct ccp_plan))
		return CCP_MALFORMED;
	if (!board->jobs[job].plan.rate) { /* its turns begin */
		board->jobs[job].lag_ns = board->jobs[job].debt_ns = board->jobs[job].is_overdue =
			0;
		board->jobs[job].speed = board->jobs[job].fair_speed = CCP_WHOLE;
	}
	__builtin_memcpy(&board->jobs[job].plan, body, sizeof(struct ccp_plan));
	return CCP_OK;
}

static enum ccp_verdict set_forecast(struct ccp_board *board, u32 job, const u8 *body, u32 size)
{
	if (job >= CCP_MAX_JOBS || size != sizeof(struct ccp_forecast))
		return CCP_MALFORMED;
	__builtin_memcpy(&board->jobs[job].forecast, body, sizeof(struct ccp_forecast));
	ccp_fence(&board->jobs[job].forecast_version);
	WRITE_ONCE(board->jobs[job].forecast_version, board->jobs[job].forecast_version + 1);
	return CCP_OK;
}

static enum ccp_verdict set_grant(struct ccp_board *board, u32 transfer, const u8 *body, u32 size)
{
	if (transfer >= CCP_MAX_TRANSFERS || size != sizeof(struct ccp_grant))
		return CCP_MALFORMED;
	__builtin_memcpy(&board->transfers[transfer].grant, body, sizeof(struct ccp_grant));
	return CCP_OK;
}

static enum ccp_verdict set_claim(struct ccp_board *board, u32 number, const u8 *body, u32 size,
				  u64 now_ns)
{
	struct ccp_posted_claim posted = {.at_ns = now_ns};

	if (number >= CCP_MAX_CLAIMS || size != sizeof(posted.claim))
		return CCP_MALFORMED;
	__builtin_memcpy(&posted.claim, body, sizeof(posted.claim));
	board->claims[number] = posted;
	return CCP_OK;
}

/* Sums start again from 0, since a watched socket may have closed unseen while no agent ran. */
static void attach(struct ccp_board *board)
{
	u32 i;

	WRITE_ONCE(board->lease_end_us, 0);
	WRITE_ONCE(board->epoch, board->epoch + 1 ?: 1);
	board->program_count = 0;
	board->code_used = 0;
	for (i = 0; i < CCP_MAX_JOBS; i++)
		board->jobs[i].unsent = board->jobs[i].in_flight = board->jobs[i].busy_sockets = 0;
	for (i = 0; i < CCP_MAX_TRANSFERS; i++)
		board->transfers[i].busy_sockets = board->transfers[i].reported_busy = 0;
	for (i = 0; i < CCP_WANTED_SOCKETS; i++)
		board->wanted[i] = 0;
}

enum ccp_verdict ccp_deliver(struct ccp_board *board, struct ccp_mailbox *mailbox,
			     const u8 *message, size_t size, u64 now_ns)
{
	struct ccp_header header;
	const u8 *body;
	u32 body_size;

	if (size < sizeof(header))
		return CCP_MALFORMED;
	__builtin_memcpy(&header, message, sizeof(header));
	if (header.length < sizeof(header) || header.length > size)
		return CCP_MALFORMED;
	body = message + sizeof(header);
	body_size = header.length - sizeof(header);

	switch (header.type) {
	case CCP_MSG_INSTALL:
		return install(board, body, body_size);
	case CCP_MSG_UPDATE:
		return update(board, mailbox, header.sid, body, body_size);
	case CCP_MSG_CHANGE_PROGRAM:
		return change_program(board, mailbox, header.sid, body, body_size);
	case CCP_MSG_JOIN:
		return join(board, mailbox, header.sid, body, body_size);
	case CCP_MSG_PLAN:
		return set_plan(board, header.sid, body, body_size);
	case CCP_MSG_FORECAST:
		return set_forecast(board, header.sid, body, body_size);
	case CCP_MSG_GRANT:
		return set_grant(board, header.sid, body, body_size);
	case CCP_MSG_CLAIM:
		return set_claim(board, header.sid, body, body_size, now_ns);
	case CCP_MSG_WATCH:
		WRITE_ONCE(board->wanted[header.sid % CCP_WANTED_SOCKETS], header.sid);
		return CCP_OK;
	case CCP_MSG_ATTACH:
		attach(board);
		return CCP_OK;
	case CCP_MSG_LEASE:
		if (body_size != 4)
			return CCP_MALFORMED;
		WRITE_ONCE(board->lease_end_us, ccp_div(now_ns, 1000) + u32_at(body));
		return CCP_OK;
	default:
		return CCP_UNKNOWN_TYPE;
	}
}
