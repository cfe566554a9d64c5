#include "host/sample/data_names.h"

#include "symbols/debug/members.h"

#define MAX_CACHES 4096

/* A struct of at most half this size is taken for a part of something that has no name. */
#define OBJECT_SIZE_IF_UNKNOWN 64
#define SMALL_PART_OF_AT_MOST 128

struct data_names {
	const struct kernel *kernel;
	const struct debug_search *search;
	struct data_objects *objects;
	struct data_type page;
	GHashTable *caches; /* by address, name and size: the struct data_type of its objects */
};

static void load(struct data_names *names, const struct kernel *kernel)
{
	g_clear_pointer(&names->objects, data_objects_free);
	g_hash_table_remove_all(names->caches);
	names->kernel = kernel;
	names->objects = data_objects_new(kernel, names->search);
	names->page = data_objects_struct(names->objects, "page");
}

struct data_names *data_names_new(const struct sampler *sampler)
{
	struct data_names *names = g_new0(struct data_names, 1);

	names->search = &sampler_config(sampler)->search;
	names->caches = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	load(names, sampler_config(sampler)->kernel);
	return names;
}

void data_names_free(struct data_names *names)
{
	data_objects_free(names->objects);
	g_hash_table_unref(names->caches);
	g_free(names);
}

/*
 * The type of all objects of a cache; NULL if they can have several. At first that is a struct with
 * the cache's name and size, as KMEM_CACHE() makes them.
 */
static struct data_type *type_of_cache(struct data_names *names, const struct slab_object *object)
{
	g_autofree char *key = g_strdup_printf("%" G_GINT64_MODIFIER "x %u %s", object->cache_gva,
					       object->size, object->cache_name);
	struct data_type *type = g_hash_table_lookup(names->caches, key), named;

	if (object->is_merged || strstr(object->cache_name, "kmalloc-"))
		return NULL;
	if (type || g_hash_table_size(names->caches) == MAX_CACHES)
		return type;
	named = data_objects_struct(names->objects, object->cache_name);
	type = g_new(struct data_type, 1);
	*type = named.size == object->size ? named : (struct data_type){ 0 };
	g_hash_table_insert(names->caches, g_steal_pointer(&key), type);
	return type;
}

static const char *name_of(const struct data_type *type)
{
	return type->source ? type->source->shape(type->source, type->handle).name : NULL;
}

/* A lock or a list's head says less than the offset in what holds it. */
static struct data_object follow_stack(struct data_names *names, const struct data_witness *witness,
				       uint64_t gva, struct data_bounds within, uint64_t whole_size)
{
	struct data_object object = { 0 };

	if (witness->stack)
		object = data_objects_find(names->objects, witness, gva, within);
	return 2 * object.type.size > MIN(whole_size, SMALL_PART_OF_AT_MOST) ?
		       object :
		       (struct data_object){ 0 };
}

/* An object that fills its place in a cache of one type, or has its name, shows the type of all. */
static struct data_object find_in_slab(struct data_names *names, const struct data_witness *witness,
				       uint64_t gva, const struct slab_object *slab)
{
	struct data_type *common = type_of_cache(names, slab);
	struct data_object object;

	if (common && common->source)
		return (struct data_object){ *common, slab->gva };
	object = follow_stack(
		names, witness, gva,
		(struct data_bounds){ slab->gva, slab->gva + slab->size, slab->cache_name },
		slab->size);
	if (common && object.gva == slab->gva &&
	    (object.type.size == slab->size ||
	     g_strcmp0(name_of(&object.type), slab->cache_name) == 0))
		*common = object.type;
	return object;
}

static struct data_object find_object(struct data_names *names, const struct data_witness *witness,
				      const struct data_name *name)
{
	const struct data_place *place = &name->place;
	struct data_object whole = { .gva = name->gva - place->offset };
	struct data_bounds within = { .end_gva = UINT64_MAX };

	switch (place->kind) {
	case PLACE_STRUCT_PAGE:
		whole.type = names->page;
		return whole;
	case PLACE_SLAB:
		return find_in_slab(names, witness, name->gva, &place->object);
	case PLACE_VARIABLE:
	case PLACE_PERCPU_VARIABLE:
		whole.type = data_objects_variable(names->objects, witness->vcpu, &place->variable);
		if (whole.type.source)
			return whole;
		within.start_gva = whole.gva;
		__attribute__((fallthrough));
	default:
		return follow_stack(names, witness, name->gva, within, OBJECT_SIZE_IF_UNKNOWN);
	}
}

/* Keeps of an array the element at @gva, and nothing but a struct with a name. */
static struct data_object narrow(struct data_object object, uint64_t gva)
{
	struct data_types *source = object.type.source;
	struct typed_offset at = { object.type.handle, gva - object.gva };
	struct shape shape;

	if (at.offset >= object.type.size)
		return (struct data_object){ 0 };
	at = members_enter_arrays(source, at);
	shape = source->shape(source, at.type);
	if (!shape.name || members_are_hidden(source, at.type))
		return (struct data_object){ 0 };
	return (struct data_object){ { source, at.type, shape.size }, gva - at.offset };
}

void data_names_find(struct data_names *names, const struct data_witness *witness, uint64_t gva,
		     struct data_name *name)
{
	struct sampler_vcpu *vcpu = witness->vcpu;

	name->gva = gva;
	name->place.kind = PLACE_UNKNOWN;
	name->object = (struct data_object){ 0 };
	if (!vcpu->has_kernel || !gva_is_kernel(gva))
		return;
	if (vcpu->memory.kernel != names->kernel)
		load(names, vcpu->memory.kernel);
	data_place_find(&vcpu->memory, gva, vcpu->regs->gpr[GPR_SP], &name->place);
	name->object = narrow(find_object(names, witness, name), gva);
}

void data_names_find_beside(struct data_names *names, struct sampler_vcpu *vcpu, uint64_t gva,
			    const struct data_name *beside, struct data_name *name)
{
	data_names_find(names, &(struct data_witness){ .vcpu = vcpu }, gva, name);
	if (gva - beside->object.gva < beside->object.type.size)
		name->object = beside->object;
}

char *data_name_member(const struct data_name *name, uint64_t size)
{
	const struct data_type *type = &name->object.type;
	const struct typed_offset at = { type->handle, name->gva - name->object.gva };
	g_autoptr(GString) path = NULL;

	if (!type->source)
		return NULL;
	path = g_string_new(name_of(type));
	if (!members_append_path(path, type->source, at, size))
		return NULL;
	return g_string_free(g_steal_pointer(&path), false);
}

void data_name_add_fields(const struct data_name *name, uint64_t size,
			  const struct data_fields *called, struct values *fields)
{
	g_autoptr(GString) place = g_string_new(NULL);
	g_autofree char *member = data_name_member(name, size);

	data_place_append(place, &name->place);
	values_add(fields, (struct value){ called->address, VALUE_ADDRESS, name->gva, place->str });
	if (!member)
		return;
	values_add(fields, (struct value){ called->member, VALUE_TEXT, 0, member });
	values_add(fields, (struct value){ called->offset, VALUE_UNSIGNED,
					   name->gva - name->object.gva, NULL });
}
