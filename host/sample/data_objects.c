#include "host/sample/data_objects.h"

#include "symbols/debug/members.h"
#include "symbols/linux/data_place.h"
#include "x86/pointer_flow.h"

#define MAX_FUNCTION_BYTES (48 * KIB)
#define MAX_FLOW_POINTS 400000 /* that are kept, of 200 bytes each */
#define MAX_MODULES 256
#define MAX_CALLERS 8
#define MAX_TAIL_CALLS 3
#define MAX_JUMPS_FOLLOWED 100 /* in one search */

struct typed_code {
	struct code *code;
	struct data_types *types; /* or NULL */
};

struct data_objects {
	const struct debug_search *search;
	struct typed_code kernel;
	struct data_types *btf; /* the kernel's, on which that of modules builds; or NULL */
	GHashTable *modules;	/* of struct typed_code, by object */

	GArray *types;	     /* of struct data_type, by the numbers that flows know them by */
	GHashTable *numbers; /* by handle and source */
	GHashTable *flows;   /* a function's points, by its object and address */
	size_t flow_points;
};

/* One search. A function is in the code that it is known by. */
struct search {
	struct data_objects *objects;
	struct sampler_vcpu *vcpu;
	uint64_t gva;
	struct data_bounds within;
	struct data_object best;
	unsigned jumps_followed;

	/* Of the registers at the point that is to be looked at next. */
	uint64_t values[GPR_COUNT];
	uint32_t known;
};

struct routine {
	const struct code *code;
	const struct function *function; /* or NULL */
};

static void free_typed_code(void *pointer)
{
	struct typed_code *typed = pointer;

	if (typed->types)
		typed->types->free(typed->types);
	code_unref(typed->code);
	g_free(typed);
}

static guint hash_type(const void *type)
{
	return g_int64_hash(&((const struct data_type *)type)->handle);
}

static gboolean types_are_equal(const void *left, const void *right)
{
	const struct data_type *a = left, *b = right;

	return a->source == b->source && a->handle == b->handle;
}

struct data_objects *data_objects_new(const struct kernel *kernel,
				      const struct debug_search *search)
{
	struct data_objects *objects = g_new0(struct data_objects, 1);

	objects->search = search;
	objects->kernel.code = code_of_kernel(kernel, 0);
	objects->btf = data_types_from_btf(objects->kernel.code, bytes_of(kernel->btf), NULL);
	objects->kernel.types = data_types_from_dwarf(objects->kernel.code, search) ?: objects->btf;
	objects->modules = g_hash_table_new_full(NULL, NULL, NULL, free_typed_code);
	objects->types = g_array_set_size(g_array_new(false, true, sizeof(struct data_type)), 1);
	objects->numbers = g_hash_table_new_full(hash_type, types_are_equal, g_free, NULL);
	objects->flows = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
	return objects;
}

void data_objects_free(struct data_objects *objects)
{
	g_hash_table_unref(objects->flows);
	g_hash_table_unref(objects->numbers);
	g_array_unref(objects->types);
	g_hash_table_unref(objects->modules);
	if (objects->kernel.types != objects->btf)
		objects->kernel.types->free(objects->kernel.types);
	if (objects->btf)
		objects->btf->free(objects->btf);
	code_unref(objects->kernel.code);
	g_free(objects);
}

static struct data_types *types_of(struct data_objects *objects, struct sampler_vcpu *vcpu,
				   const struct code *code)
{
	void *key = GUINT_TO_POINTER(code ? code->region.object : 0);
	struct typed_code *typed = g_hash_table_lookup(objects->modules, key);
	g_autoptr(GBytes) btf = NULL;

	if (!code || code->kind != CODE_MODULE)
		return code && code->kind == CODE_KERNEL ? objects->kernel.types : NULL;
	if (typed || g_hash_table_size(objects->modules) == MAX_MODULES)
		return typed ? typed->types : NULL;
	typed = g_new(struct typed_code, 1);
	typed->code = code_ref((struct code *)code);
	typed->types = data_types_from_dwarf(code, objects->search);
	if (!typed->types && objects->btf && (btf = code_read_module_btf(code, &vcpu->memory)))
		typed->types = data_types_from_btf(code, bytes_of(btf), objects->btf);
	g_hash_table_insert(objects->modules, key, typed);
	return typed->types;
}

static struct data_type type_in(struct data_types *source, uint64_t handle)
{
	if (!source || !handle)
		return (struct data_type){ 0 };
	return (struct data_type){ source, handle, source->shape(source, handle).size };
}

struct data_type data_objects_struct(struct data_objects *objects, const char *name)
{
	struct data_types *source = objects->kernel.types;

	return type_in(source, source ? source->find_struct(source, name) : 0);
}

struct data_type data_objects_variable(struct data_objects *objects, struct sampler_vcpu *vcpu,
				       const struct variable_at *variable)
{
	const struct unwind_region *region;
	struct data_types *source =
		variable->module_text_gva ?
			types_of(objects, vcpu,
				 codemap_find(&vcpu->view, variable->module_text_gva, &region)) :
			objects->kernel.types;

	return type_in(source, source ? source->find_variable(source, variable->name) : 0);
}

static const struct data_type *numbered(const struct search *search, uint32_t number)
{
	return &g_array_index(search->objects->types, struct data_type, number);
}

/* The number of what the pointer at @offset in @holder points to, if that can lead to a struct. */
static uint32_t number_pointee(struct data_objects *objects, struct data_type holder,
			       uint64_t offset)
{
	struct data_types *source = holder.source;
	struct data_type type = { .source = source };
	uint32_t number;

	if (offset >= holder.size ||
	    !(type.handle =
		      members_pointee(source, (struct typed_offset){ holder.handle, offset })))
		return 0;
	if ((number = GPOINTER_TO_UINT(g_hash_table_lookup(objects->numbers, &type))) ||
	    source->shape(source, type.handle).kind == SHAPE_OTHER)
		return number;
	type = type_in(source, type.handle);
	number = objects->types->len;
	g_array_append_val(objects->types, type);
	g_hash_table_insert(objects->numbers, g_memdup2(&type, sizeof(type)),
			    GUINT_TO_POINTER(number));
	return number;
}

static struct routine routine_at(const struct search *search, uint64_t gva)
{
	struct mapped_function at = { 0 };

	if (gva_is_kernel(gva))
		at = codemap_find_function(&search->vcpu->view, gva);
	return (struct routine){ at.code, at.function };
}

static uint32_t in_object(void *context, uint32_t type, int64_t offset)
{
	const struct search *search = context;

	return number_pointee(search->objects, *numbered(search, type), (uint64_t)offset);
}

static uint32_t in_variable(void *context, uint64_t gva, bool is_percpu)
{
	const struct search *search = context;
	struct variable_at variable;

	if (!data_place_find_variable(&search->vcpu->memory, gva, is_percpu, &variable))
		return 0;
	return number_pointee(search->objects,
			      data_objects_variable(search->objects, search->vcpu, &variable),
			      variable.offset);
}

static uint32_t from_call(void *context, uint64_t gva)
{
	const struct search *search = context;
	const struct routine callee = routine_at(search, gva);
	struct data_types *source =
		callee.function ? types_of(search->objects, search->vcpu, callee.code) : NULL;
	const char *name =
		source ? symtab_function_name(callee.code->symtab, callee.function) : NULL;

	return number_pointee(search->objects,
			      type_in(source, source ? source->find_result(source, name) : 0), 0);
}

static uint64_t size_of(void *context, uint32_t type)
{
	return numbered(context, type)->size;
}

static GArray *list_hints(const struct search *search, struct routine routine)
{
	struct data_types *source = types_of(search->objects, search->vcpu, routine.code);
	g_autoptr(GArray) uses = g_array_new(false, false, sizeof(struct register_use));
	GArray *hints = g_array_new(false, false, sizeof(struct pointer_hint));

	if (source)
		source->list_registers(source, routine.function, uses);
	for (guint i = 0; i < uses->len; i++) {
		const struct register_use *use = &g_array_index(uses, struct register_use, i);
		const struct pointer_hint hint = { use->start, use->end, use->gpr,
						   number_pointee(search->objects,
								  type_in(source, use->type), 0) };

		if (hint.type)
			g_array_append_val(hints, hint);
	}
	return hints;
}

static GArray *follow_pointers(struct search *search, struct routine routine)
{
	const struct function *function = routine.function;
	const char *name = symtab_function_name(routine.code->symtab, function);
	uint64_t gva = function->address + routine.code->region.bias;
	size_t size = function->end - function->address;
	g_autofree uint8_t *code = g_malloc(MIN(size, MAX_FUNCTION_BYTES));
	g_autoptr(GArray) hints = list_hints(search, routine);
	const struct pointer_sources sources = {
		in_object, in_variable, from_call, size_of, search, hints, strstr(name, ".cold")
	};

	if (size > MAX_FUNCTION_BYTES ||
	    !paging_read(&search->vcpu->memory.paging, gva, code, size))
		size = 0;
	return pointer_flow((struct bytes){ code, size }, gva, &sources);
}

static const GArray *flow_of(struct search *search, struct routine routine)
{
	struct data_objects *objects = search->objects;
	void *key = GSIZE_TO_POINTER((uint64_t)routine.code->region.object << 32 |
				     (uint32_t)routine.function->address);
	GArray *points = g_hash_table_lookup(objects->flows, key);

	if (!points) {
		points = follow_pointers(search, routine);
		objects->flow_points += points->len;
		g_hash_table_insert(objects->flows, key, points);
	}
	return points;
}

/* A task_struct lacks the registers that this CPU does not have. */
static bool fits(const struct data_bounds *within, const struct data_type *type, uint64_t start_gva)
{
	if (start_gva >= within->start_gva && within->end_gva - start_gva >= type->size)
		return true;
	return start_gva == within->start_gva && within->cut &&
	       g_strcmp0(type->source->shape(type->source, type->handle).name, within->cut) == 0;
}

static void consider(struct search *search, const struct data_type *type, uint64_t start_gva)
{
	if (search->gva - start_gva < type->size && type->size > search->best.type.size &&
	    fits(&search->within, type, start_gva) &&
	    !members_are_hidden(type->source, type->handle))
		search->best = (struct data_object){ *type, start_gva };
}

/* Afterwards, the values are those at the entry of the function of @point. */
static void look_at(struct search *search, const struct flow_point *point)
{
	uint64_t at_entry[GPR_COUNT] = { 0 };
	uint32_t known = 0;

	for (enum gpr gpr = 0; point && gpr < GPR_COUNT; gpr++) {
		const struct pointer *pointer = &point->registers[gpr];
		uint64_t value = search->values[gpr];

		if (!(search->known >> gpr & 1) || !gva_is_kernel(value))
			continue;
		consider(search, numbered(search, pointer->type),
			 value - (uint64_t)pointer->offset);
		if (pointer->origin) {
			at_entry[pointer->origin - 1] = value - (uint64_t)pointer->distance;
			known |= 1U << (pointer->origin - 1);
		}
	}
	memcpy(search->values, at_entry, sizeof(at_entry));
	search->known = known;
}

struct tail_calls {
	unsigned length;
	const struct flow_point *jumps[MAX_TAIL_CALLS]; /* the last first */
};

/* Returns in how many ways a call of @gva gets to @callee by jumps: 0, 1 or more. One is put in
 * @way. */
static unsigned find_tail_calls(struct search *search, uint64_t gva, const struct function *callee,
				unsigned most, struct tail_calls *way)
{
	const struct routine routine = routine_at(search, gva);
	const GArray *points;
	unsigned ways = 0;

	if (++search->jumps_followed > MAX_JUMPS_FOLLOWED)
		return 2;
	if (routine.function == callee) {
		way->length = 0;
		return 1;
	}
	points = routine.function && most ? flow_of(search, routine) : NULL;
	for (guint i = 0; points && ways < 2 && i < points->len; i++) {
		const struct flow_point *point = &g_array_index(points, struct flow_point, i);
		unsigned found =
			point->target_gva && !point->is_call ?
				find_tail_calls(search, point->target_gva, callee, most - 1, way) :
				0;

		if (found == 1)
			way->jumps[way->length++] = point;
		ways += found;
	}
	return ways;
}

/* Goes from the entry of @routine out to the call before @frame. Returns whether it could. */
static bool go_out(struct search *search, struct routine *routine, struct frame frame)
{
	const struct code *code = codemap_view_code(&search->vcpu->view, frame.object);
	const struct routine caller = { code,
					code ? symtab_function_at(code->symtab, frame.address - 1) :
					       NULL };
	const struct flow_point *call;
	struct tail_calls way;

	if (frame.flags != FRAME_RETURN || !caller.function)
		return false;
	call = pointer_flow_at(flow_of(search, caller),
			       frame.address - 1 - caller.function->address);
	if (!call || !call->is_call ||
	    find_tail_calls(search, call->target_gva, routine->function, MAX_TAIL_CALLS, &way) != 1)
		return false;
	for (unsigned i = 0; i < way.length; i++)
		look_at(search, way.jumps[i]);
	look_at(search, call);
	*routine = caller;
	return true;
}

struct data_object data_objects_find(struct data_objects *objects,
				     const struct data_witness *witness, uint64_t gva,
				     struct data_bounds within)
{
	struct search search = { objects, witness->vcpu, gva, within, .known = UINT32_MAX };
	const struct unwind_stack *stack = witness->stack;
	const struct code *code =
		stack->depth ? codemap_view_code(&witness->vcpu->view, stack->frames->object) :
			       NULL;
	uint64_t ip = witness->vcpu->regs->ip;
	struct routine routine;

	if (!code)
		return search.best;
	if (objects->flow_points > MAX_FLOW_POINTS) {
		g_hash_table_remove_all(objects->flows);
		objects->flow_points = 0;
	}
	memcpy(search.values, witness->vcpu->regs->gpr, sizeof(search.values));
	if (witness->argument) {
		search.values[GPR_DI] = witness->argument;
		search.known = 1U << GPR_DI;
		ip = stack->frames->address + code->region.bias -
		     !!(stack->frames->flags & FRAME_RETURN);
	}
	if (!(routine = routine_at(&search, ip)).function)
		return search.best;
	ip -= routine.code->region.bias + routine.function->address;
	look_at(&search, pointer_flow_at(flow_of(&search, routine), witness->argument ? 0 : ip));
	if (witness->argument)
		search.best.type.source = NULL;
	for (unsigned i = 1; search.known && i < MIN(stack->depth, MAX_CALLERS + 1); i++)
		if (!go_out(&search, &routine, stack->frames[i]))
			break;
	return search.best.type.source ? search.best : (struct data_object){ 0 };
}
