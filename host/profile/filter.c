#include "host/profile/filter.h"

#include <fnmatch.h>
#include <stdatomic.h>

#include "base/error.h"
#include "base/number.h"

#define MAX_NODES 256
#define MAX_FIELDS_LISTED 60
#define NAME_LETTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_"

/* The comparisons come first, in the order of their signs. */
enum op {
	OP_EQ,
	OP_NE,
	OP_LE,
	OP_GE,
	OP_LT,
	OP_GT,
	OP_BITS,
	OP_GLOB,
	OP_AND,
	OP_OR,
	OP_NOT
};

static const char *const signs[] = { "==", "!=", "<=", ">=", "<", ">", "&", "~" };

/* What came of comparing one value. */
enum outcome {
	COMPARED,
	HAS_NO_NAME,
	IS_NO_TEXT,
	IS_OUT_OF_REACH, /* a user's address, where there may be a string that is not in memory */
	IS_NO_NUMBER,
	HAS_NO_SIGN,
	HAS_NO_TYPE,
};

struct node {
	enum op op;
	const struct node *left, *right;
	char *field, *text;
	bool is_number;
	uint64_t number;
	bool is_negative;
	atomic_uint *outcomes; /* a bit for each that there has been */
};

struct filter {
	struct node nodes[MAX_NODES];
	atomic_uint outcomes[MAX_NODES];
	unsigned count;
	const struct node *root;
};

struct parser {
	struct filter *filter;
	const char *next;
	const char *wanted; /* at @next, once parsing has failed */
	unsigned depth;
};

static const struct node *expect(struct parser *parser, const char *wanted)
{
	parser->wanted = parser->wanted ?: wanted;
	return NULL;
}

static bool take(struct parser *parser, const char *token)
{
	parser->next += strspn(parser->next, " \t\n");
	if (!g_str_has_prefix(parser->next, token))
		return false;
	parser->next += strlen(token);
	return true;
}

static struct node *add(struct parser *parser, struct node node)
{
	struct filter *filter = parser->filter;

	if (filter->count == MAX_NODES) {
		expect(parser, "the end, as there is room for no more");
		return NULL;
	}
	node.outcomes = &filter->outcomes[filter->count];
	filter->nodes[filter->count] = node;
	return &filter->nodes[filter->count++];
}

static const struct node *parse_operand(struct parser *parser, struct node *node)
{
	const char *quote = take(parser, "\"") ? "\"" : take(parser, "'") ? "'" : NULL;
	size_t length = strcspn(parser->next, quote ?: " \t\n()&|=<>");

	if (quote ? !parser->next[length] : !length)
		return expect(parser, quote ? "a text with its closing quote" : "a value");
	node->text = g_strndup(parser->next, length);
	node->is_number = !quote && number_parse_literal(node->text, &node->number);
	node->is_negative = node->is_number && node->number && *node->text == '-';
	/* As a text, "4k" or "1,000" would just be unequal to every number. */
	if (!node->is_number && !quote && node->op != OP_GLOB &&
	    g_ascii_isdigit(node->text[strspn(node->text, "+-.")]))
		return expect(parser, "a whole number of 64 bits, or a text in quotes,");
	if (!node->is_number && node->op >= OP_LE && node->op <= OP_BITS)
		return expect(parser, "a number");
	parser->next += length + !!quote;
	return node;
}

static const struct node *parse_comparison(struct parser *parser)
{
	size_t length = strspn(parser->next, NAME_LETTERS);
	struct node *node;

	if (!length)
		return expect(parser, "the name of a field");
	if (!(node = add(parser, (struct node){ 0 })))
		return NULL;
	node->field = g_strndup(parser->next, length);
	parser->next += length;
	/* ftrace has to be told what a field points to. */
	(void)(take(parser, ".ustring") || take(parser, ".function"));
	for (node->op = OP_EQ; node->op <= OP_GLOB; node->op++)
		if (take(parser, signs[node->op]))
			return parse_operand(parser, node);
	return expect(parser, "one of == != < <= > >= & ~");
}

static const struct node *parse_series(struct parser *parser, enum op op);

static const struct node *parse_term(struct parser *parser)
{
	const struct node *inner;

	if (++parser->depth > MAX_NODES)
		return expect(parser, "the end, as there is room for no more");
	if (take(parser, "!"))
		return (inner = parse_term(parser)) ?
			       add(parser, (struct node){ .op = OP_NOT, .left = inner }) :
			       NULL;
	if (!take(parser, "("))
		return parse_comparison(parser);
	inner = parse_series(parser, OP_OR);
	return inner && take(parser, ")") ? inner : expect(parser, "')'");
}

static const struct node *parse_series(struct parser *parser, enum op op)
{
	const struct node *left = op == OP_OR ? parse_series(parser, OP_AND) : parse_term(parser);
	const struct node *right;

	if (!left || !take(parser, op == OP_OR ? "||" : "&&"))
		return left;
	right = parse_series(parser, op);
	return right ? add(parser, (struct node){ .op = op, .left = left, .right = right }) : NULL;
}

struct filter *filter_parse(const char *text, GError **error)
{
	OWNED(filter) filter = g_new0(struct filter, 1);
	struct parser parser = { .filter = filter, .next = text };

	filter->root = parse_series(&parser, OP_OR);
	if (filter->root && *parser.next)
		expect(&parser, "&& or ||");
	if (!parser.wanted)
		return g_steal_pointer(&filter);
	return fail_null(error,
			 "cannot parse the filter: expected %s at %s%.40s%s\n"
			 "Write it as for ftrace: 'bytes >= 4096 && comm ~ \"kworker*\"'.",
			 parser.wanted, *parser.next ? "'" : "its end", parser.next,
			 *parser.next ? "'" : "");
}

void filter_free(struct filter *filter)
{
	for (unsigned i = 0; filter && i < filter->count; i++) {
		g_free(filter->nodes[i].field);
		g_free(filter->nodes[i].text);
	}
	g_free(filter);
}

static bool is_order(const struct node *node)
{
	return node->op >= OP_LE && node->op <= OP_GT;
}

static bool wants_text(const struct node *node)
{
	return node->op == OP_GLOB || !node->is_number;
}

/* A symbol is equal to its name, at any offset and in any copy. */
static bool text_is(const struct value *value, const char *text)
{
	size_t length = strlen(text);

	return strncmp(value->text, text, length) == 0 &&
	       (!value->text[length] ||
		(value->type == VALUE_ADDRESS && strchr("+.", value->text[length])));
}

static bool compare_text(const struct node *node, const struct value *value)
{
	if (node->op == OP_GLOB)
		return fnmatch(node->text, value->text, 0) == 0;
	return text_is(value, node->text) == (node->op == OP_EQ);
}

/* As in C, -1 is also all ones of an unsigned int. */
static bool is_equal(const struct node *node, uint64_t number, bool is_signed)
{
	return number == node->number ||
	       (!is_signed && node->is_negative && (int64_t)node->number >= INT32_MIN &&
		number == (uint32_t)node->number);
}

static bool compare_number(const struct node *node, uint64_t number, bool is_signed)
{
	uint64_t bias = is_signed ? 1ULL << 63 : 0;
	uint64_t has = number + bias, given = node->number + bias;

	switch (node->op) {
	case OP_EQ:
	case OP_NE:
		return is_equal(node, number, is_signed) == (node->op == OP_EQ);
	case OP_LE:
	case OP_GT:
		return (has <= given) == (node->op == OP_LE);
	case OP_GE:
	case OP_LT:
		return (has >= given) == (node->op == OP_GE);
	default:
		return number & node->number;
	}
}

/* The answer stands only if it is the same for an int and a long. */
static enum outcome compare_untyped(const struct node *node, uint64_t number, bool *result)
{
	bool fits_int =
		node->is_negative ? (int64_t)node->number >= INT32_MIN : node->number <= INT32_MAX;

	*result = compare_number(node, number, fits_int || node->is_negative);
	return fits_int && *result != compare_number(node, (uint64_t)(int32_t)number, true) ?
		       HAS_NO_TYPE :
		       COMPARED;
}

static enum outcome lack_of_text(const struct value *value)
{
	if (value->type != VALUE_ADDRESS)
		return IS_NO_TEXT;
	/* An address of the kernel's that has no symbol is simply not the one that is named. */
	return value->number && !gva_is_kernel(value->number) ? IS_OUT_OF_REACH : HAS_NO_NAME;
}

static enum outcome compare(const struct node *node, const struct value *value, bool *result)
{
	bool is_text = value->type == VALUE_TEXT || value->type == VALUE_STRING;
	bool is_signed = value->type == VALUE_SIGNED;

	*result = node->op == OP_NE;
	if (wants_text(node) && !is_text && !*value->text)
		return lack_of_text(value);
	if (value->type == VALUE_TEXT && node->op >= OP_LE && node->op <= OP_BITS)
		return IS_NO_NUMBER;
	if (wants_text(node) || value->type == VALUE_TEXT ||
	    (is_text && node->op <= OP_NE && text_is(value, node->text))) {
		*result = compare_text(node, value);
		return COMPARED;
	}
	if (value->type == VALUE_UNTYPED)
		return compare_untyped(node, value->number, result);
	if (!is_signed && is_order(node) &&
	    (node->is_negative || (!node->number && (node->op == OP_LT || node->op == OP_GE)))) {
		*result = node->op == OP_GE || node->op == OP_GT;
		return HAS_NO_SIGN;
	}
	*result = compare_number(node, value->number, is_signed);
	return COMPARED;
}

static bool is_true_of(const struct node *node, const struct value *value)
{
	bool result;
	unsigned outcome = 1U << compare(node, value, &result);

	if (!(*node->outcomes & outcome))
		*node->outcomes |= outcome;
	return result;
}

static bool holds(const struct node *node, struct bytes fields)
{
	struct value value;

	if (node->op == OP_AND)
		return holds(node->left, fields) && holds(node->right, fields);
	if (node->op == OP_OR)
		return holds(node->left, fields) || holds(node->right, fields);
	if (node->op == OP_NOT)
		return !holds(node->left, fields);
	return value_find(fields, node->field, &value) && is_true_of(node, &value);
}

bool filter_passes(const struct filter *filter, struct bytes fields)
{
	struct value value;

	for (unsigned i = 0; fields.size && i < filter->count; i++)
		if (filter->nodes[i].field && value_find(fields, filter->nodes[i].field, &value))
			return holds(filter->root, fields);
	return true;
}

bool filter_check_field(const char *option, const char *name, GHashTable *known, GError **error)
{
	g_autoptr(GList) names = g_list_sort(g_hash_table_get_keys(known), (GCompareFunc)strcmp);
	g_autoptr(GString) list = g_string_new(NULL);
	const GList *item = names;

	if (g_hash_table_contains(known, name))
		return true;
	if (!names)
		return fail(error,
			    "%s names the field '%s', but there are no fields\nTracepoints and "
			    "probe:FUNCTION have them: choose one with --event.",
			    option, name);
	for (unsigned i = 0; item && i < MAX_FIELDS_LISTED; i++, item = item->next) {
		g_autofree char *safe = g_strescape(item->data, NULL);

		g_string_append_printf(list, "%s%s", i ? ", " : "", safe);
	}
	return fail(error, "%s names the field '%s', which no hit has\nThe fields are: %s%s",
		    option, name, list->str, item ? ", …" : ".");
}

static bool check_outcomes(const struct node *node, GError **error)
{
	unsigned outcomes = *node->outcomes;
	g_autofree char *operand = g_strescape(node->text, NULL);
	const char *cause = NULL;

	if (outcomes & 1 << HAS_NO_TYPE)
		cause = "its type is not known, and an int and a long give different answers\n"
			"Give the function's debug data with --vmlinux or --debug, or test bits: "
			"an int is negative if it is '& 0x80000000'.";
	else if (outcomes & 1 << COMPARED)
		return true;
	else if (outcomes & 1 << HAS_NO_SIGN)
		cause = "it has no sign\nWrite the bound as an unsigned number, or test bits with "
			"&.";
	else if (outcomes & 1 << IS_NO_NUMBER)
		cause = "it is text\nUse ==, != or ~.";
	else if (outcomes & 1 << IS_OUT_OF_REACH)
		cause = "no string was read at its address\nIt must point to characters that are "
			"in "
			"memory. A buffer is read only for a --filter on record.";
	else if (outcomes & 1 << IS_NO_TEXT)
		cause = "it is a number\nCompare it with one.";
	return !cause || fail(error, "--filter cannot tell whether %s %s %.60s: %s", node->field,
			      signs[node->op], operand, cause);
}

bool filter_check(const struct filter *filter, GHashTable *known, GError **error)
{
	for (const struct node *node = filter->nodes; node < filter->nodes + filter->count; node++)
		if (node->field && (!filter_check_field("--filter", node->field, known, error) ||
				    !check_outcomes(node, error)))
			return false;
	return true;
}

const char *filter_unread_string(const struct filter *filter)
{
	for (const struct node *node = filter->nodes; node < filter->nodes + filter->count; node++)
		if ((*node->outcomes & 1 << IS_OUT_OF_REACH) && (*node->outcomes & 1 << COMPARED))
			return node->field;
	return NULL;
}

enum string_use filter_string_use(const struct filter *filter, const char *field,
				  enum string_use use)
{
	for (unsigned i = 0; filter && use != STRING_NEVER && i < filter->count; i++)
		if (g_strcmp0(filter->nodes[i].field, field) == 0 && wants_text(&filter->nodes[i]))
			return STRING_ALWAYS;
	return use;
}
