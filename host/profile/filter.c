#include "host/profile/filter.h"

#include <fnmatch.h>

#include "symbols/number.h"
#include "x86/error.h"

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

struct node {
	enum op op;
	const struct node *left, *right;
	char *field, *text;
	bool is_number;
	uint64_t number;
};

struct filter {
	struct node nodes[MAX_NODES];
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

/* A symbol is equal to its name, at any offset. */
static bool text_is(const struct value *value, const char *text)
{
	size_t length = strlen(text);

	return strncmp(value->text, text, length) == 0 &&
	       (!value->text[length] ||
		(value->type == VALUE_ADDRESS && value->text[length] == '+'));
}

static bool compare(const struct node *node, const struct value *value)
{
	uint64_t bias = value->type == VALUE_SIGNED ? 1ULL << 63 : 0;
	uint64_t has = value->number + bias, given = node->number + bias;
	bool by_number = node->is_number && value_is_number(value);

	switch (node->op) {
	case OP_EQ:
	case OP_NE:
		return (by_number ? has == given : text_is(value, node->text)) ==
		       (node->op == OP_EQ);
	case OP_LE:
	case OP_GT:
		return by_number && (has <= given) == (node->op == OP_LE);
	case OP_GE:
	case OP_LT:
		return by_number && (has >= given) == (node->op == OP_GE);
	case OP_BITS:
		return by_number && (value->number & node->number);
	default:
		return fnmatch(node->text, value->text, 0) == 0;
	}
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
	return value_find(fields, node->field, &value) && compare(node, &value);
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

bool filter_check(const struct filter *filter, GHashTable *known, GError **error)
{
	for (unsigned i = 0; i < filter->count; i++)
		if (filter->nodes[i].field &&
		    !filter_check_field("--filter", filter->nodes[i].field, known, error))
			return false;
	return true;
}
