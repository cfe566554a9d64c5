#include "symbols/debug/members.h"

#include "symbols/debug/types.h"

#define MAX_DEPTH 16
#define MAX_OVERLAPPING 8 /* that are named */

/* The named members that hold one byte. */
struct holders {
	unsigned count, budget;
	struct holder {
		const char *name;
		struct typed_offset inside;
		uint64_t size;
	} each[MAX_OVERLAPPING];
};

struct typed_offset members_enter_arrays(struct data_types *types, struct typed_offset at)
{
	for (unsigned depth = 0; depth < MAX_DEPTH; depth++) {
		struct shape shape = types->shape(types, at.type);
		uint64_t size =
			shape.kind == SHAPE_ARRAY ? types->shape(types, shape.target).size : 0;

		if (!size)
			break;
		at = (struct typed_offset){ shape.target, at.offset % size };
	}
	return at;
}

bool members_are_hidden(struct data_types *types, uint64_t type)
{
	struct shape shape = types->shape(types, type);
	struct member member = { 0 };

	if (shape.kind != SHAPE_STRUCT || shape.size > sizeof(uint64_t))
		return shape.kind != SHAPE_STRUCT;
	for (unsigned count = 0; count < MAX_DEPTH && types->next_member(types, type, &member);
	     count++)
		if (member.first_bit)
			return false;
	return true;
}

static void find_holders(struct data_types *types, struct typed_offset at, struct holders *holders,
			 unsigned depth)
{
	for (struct member member = { 0 }; depth <= TYPES_MAX_NESTING && holders->budget &&
					   types->next_member(types, at.type, &member);) {
		struct holder holder = { member.name,
					 { member.type, at.offset - member.first_bit / 8 },
					 0 };

		holders->budget--;
		if (member.first_bit / 8 > at.offset)
			continue;
		holder.size = member.bits ? (member.first_bit % 8 + member.bits + 7) / 8 :
					    types->shape(types, member.type).size;
		if (holder.inside.offset >= holder.size)
			continue;
		if (!member.name)
			find_holders(types, holder.inside, holders, depth + 1);
		else if (holders->count++ < MAX_OVERLAPPING)
			holders->each[holders->count - 1] = holder;
	}
}

static struct holders holders_of(struct data_types *types, struct typed_offset at)
{
	struct holders holders = { .budget = TYPES_MAX_MEMBERS };

	find_holders(types, at, &holders, 0);
	return holders;
}

bool members_append_path(GString *out, struct data_types *types, struct typed_offset at,
			 uint64_t size)
{
	for (unsigned depth = 0; depth < MAX_DEPTH; depth++) {
		const struct holders holders = holders_of(types, at);
		const struct holder *first = holders.each;

		if (!holders.count)
			return depth;
		for (unsigned i = 0; i < MIN(holders.count, MAX_OVERLAPPING); i++)
			g_string_append_printf(out, "%c%s", i ? '|' : '.', holders.each[i].name);
		g_string_append(out, holders.count > MAX_OVERLAPPING ? "|..." : "");
		at = members_enter_arrays(types, first->inside);
		if (holders.count > 1 || (!first->inside.offset && first->size <= size) ||
		    members_are_hidden(types, at.type))
			break;
		g_string_append(out, at.type != first->inside.type ? "[]" : "");
	}
	return true;
}

uint64_t members_pointee(struct data_types *types, struct typed_offset at)
{
	for (unsigned depth = 0; depth < MAX_DEPTH; depth++) {
		struct holders holders;
		struct shape shape;

		at = members_enter_arrays(types, at);
		shape = types->shape(types, at.type);
		if (shape.kind != SHAPE_STRUCT)
			return shape.kind == SHAPE_POINTER && !at.offset ? shape.target : 0;
		holders = holders_of(types, at);
		if (holders.count != 1)
			return 0;
		at = holders.each->inside;
	}
	return 0;
}
