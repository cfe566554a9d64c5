#include "host/probe/formats.h"

#include <event-parse.h>
#include <inttypes.h>

#include "base/error.h"

#define MAX_RECORD_SIZE 8192 /* PERF_MAX_TRACE_SIZE */
#define MAX_FIELDS 128
#define MAX_SYMBOL 256
#define MAX_BYTES_SHOWN 48

/* Below it lie the direct map and vmalloc, in which there are no symbols. */
#define START_KERNEL_MAP 0xffffffff80000000

/*
 * The record of a system call has each argument as its whole register, without a sign. These are
 * the types in SYSCALL_DEFINE for which that is not the value.
 */
static const struct {
	const char *pattern;
	size_t size;
	bool is_signed;
} argument_types[] = {
	{ "int|(__)?s32|enum \\w+|(pid|clockid|timer|mqd|key|key_serial|rwf)_t", 4, true },
	{ "long|(__)?s64|(off|loff|ssize)_t", 8, true },
	{ "unsigned( int)?|(__)?u32|(uid|gid|qid)_t", 4, false },
	{ "(umode|old_uid|old_gid)_t", 2, false },
};

static void narrow_argument(struct format_field *field, const char *type)
{
	for (size_t i = 0; i < G_N_ELEMENTS(argument_types); i++) {
		g_autofree char *pattern =
			g_strdup_printf("^(const )?(%s)$", argument_types[i].pattern);

		if (!g_regex_match_simple(pattern, type, G_REGEX_RAW, 0))
			continue;
		field->size = argument_types[i].size;
		field->flags |= argument_types[i].is_signed ? TEP_FIELD_IS_SIGNED : 0;
	}
}

static enum string_use string_use_of(const struct tep_format_field *field)
{
	bool is_const = strcmp(field->type, "const char *") == 0;

	return (is_const || strcmp(field->type, "char *") == 0) && field->size == sizeof(uint64_t) ?
		       string_field_use(field->name, is_const) :
		       STRING_NEVER;
}

static struct format *format_new(const char *name, const struct tep_event *event,
				 const struct filter *filter)
{
	size_t room = (size_t)CLAMP(event->format.nr_fields, 0, MAX_FIELDS);
	struct format *format = g_malloc0(sizeof(*format) + room * sizeof(format->fields[0]));

	format->name = g_strdup(name);
	format->id = (uint16_t)event->id;
	for (const struct tep_format_field *field = event->format.fields;
	     field && format->count < room; field = field->next) {
		struct format_field *own = &format->fields[format->count++];

		*own = (struct format_field){
			g_strdup(field->name), (unsigned)field->offset, (unsigned)field->size,
			field->flags, filter_string_use(filter, field->name, string_use_of(field))
		};
		/* The library takes every array of bytes for a string, a network address too. */
		if (!strstr(field->type, "char") || strstr(field->type, "unsigned"))
			own->flags &= ~(unsigned long)TEP_FIELD_IS_STRING;
		if (g_str_has_prefix(name, "syscalls:") && own->size == sizeof(uint64_t))
			narrow_argument(own, field->type);
	}
	return format;
}

struct format *format_parse(const char *name, const char *text, const struct filter *filter,
			    GError **error)
{
	g_autofree char *whole = g_strconcat(text, "print fmt: \"\"\n", NULL);
	struct tep_handle *tep = tep_alloc();
	struct format *format = NULL;
	struct tep_event *event = NULL;

	tep_set_loglevel(TEP_LOG_NONE);
	tep_set_long_size(tep, sizeof(uint64_t));
	if (tep && !strstr(text, "print fmt") &&
	    tep_parse_format(tep, &event, whole, strlen(whole), "guest") == 0 && event)
		format = format_new(name, event, filter);
	tep_free(tep);
	return format ?: fail_null(error, "the format of the tracepoint %s makes no sense", name);
}

void format_free(struct format *format)
{
	for (size_t i = 0; i < format->count; i++)
		g_free(format->fields[i].name);
	g_free(format->name);
	g_free(format);
}

static void print_symbol(char *name, size_t size, const char *symbol, uint64_t offset)
{
	if (offset)
		g_snprintf(name, size, "%s+0x%" PRIx64, symbol, offset);
	else
		g_strlcpy(name, symbol, size);
}

/* Empty unless it is in a variable of the kernel, or in a function. */
static void name_address(struct sampler_vcpu *vcpu, uint64_t gva, char *name, size_t size)
{
	const struct kernel *kernel = vcpu->memory.kernel;
	uint64_t address = gva - vcpu->memory.slide;
	const struct symbol *symbol;
	struct mapped_function at;

	*name = '\0';
	if (gva < START_KERNEL_MAP || gva > (uint64_t)-GUEST_PAGE_SIZE)
		return;
	if (address >= kernel->start && address < kernel->end &&
	    (symbol = symtab_data_at(kernel->symtab, address)))
		return print_symbol(name, size, symtab_name(kernel->symtab, symbol),
				    address - symbol->address);
	at = codemap_find_function(&vcpu->view, gva);
	if (at.function)
		print_symbol(name, size, symtab_function_name(at.code->symtab, at.function),
			     gva - at.region->bias - at.function->address);
}

/* Empty if it lies outside the record. */
static struct bytes locate(const struct format_field *field, struct bytes record)
{
	size_t offset = field->offset, size = field->size;

	if (field->flags & TEP_FIELD_IS_DYNAMIC) {
		offset = bytes_uint(record, field->offset, 2);
		size = bytes_uint(record, field->offset + 2, 2);
		if (field->flags & TEP_FIELD_IS_RELATIVE)
			offset += field->offset + field->size;
	}
	return bytes_slice(record, offset, size);
}

static void add_array(struct values *out, const struct format_field *field, struct bytes data)
{
	bool is_string = field->flags & TEP_FIELD_IS_STRING;
	char text[VALUE_MAX_TEXT] = "";

	if (is_string && data.size)
		memcpy(text, data.data, MIN(data.size, sizeof(text) - 1));
	for (size_t i = 0; !is_string && i < MIN(data.size, MAX_BYTES_SHOWN); i++)
		g_snprintf(text + 2 * i, 3, "%02x", data.data[i]);
	values_add(out, (struct value){ field->name, VALUE_TEXT, 0, text });
}

static void add_number(struct values *out, struct sampler_vcpu *vcpu,
		       const struct format_field *field, struct bytes data)
{
	struct value value = { field->name, VALUE_UNSIGNED, bytes_uint(data, 0, data.size), NULL };
	char symbol[MAX_SYMBOL];

	if (field->string)
		return string_field_add(out, field->name, field->string, &vcpu->memory,
					value.number);
	if ((field->flags & TEP_FIELD_IS_SIGNED) && !(field->flags & TEP_FIELD_IS_POINTER)) {
		value = value_of_number(field->name, VALUE_SIGNED, value.number, data.size);
	} else {
		/* Many an address is declared as a number. */
		name_address(vcpu, value.number, symbol, sizeof(symbol));
		value.text = symbol;
		if (*symbol || (field->flags & TEP_FIELD_IS_POINTER))
			value.type = VALUE_ADDRESS;
	}
	values_add(out, value);
}

/* The record and its size are the third and the fourth argument. */
bool format_read(const struct format *format, struct sampler_vcpu *vcpu, struct values *out)
{
	uint64_t gva = vcpu->regs->gpr[GPR_DX];
	size_t size = (uint32_t)vcpu->regs->gpr[GPR_CX];
	uint8_t record[MAX_RECORD_SIZE];

	if (size > sizeof(record) || !paging_read(&vcpu->memory.paging, gva, record, size))
		return false;
	for (size_t i = 0; i < format->count; i++) {
		const struct format_field *field = &format->fields[i];
		struct bytes data = locate(field, (struct bytes){ record, size });

		if ((field->flags & TEP_FIELD_IS_ARRAY) || !data.size ||
		    data.size > sizeof(uint64_t))
			add_array(out, field, data);
		else
			add_number(out, vcpu, field, data);
	}
	return true;
}
