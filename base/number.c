#include "base/number.h"

#include <errno.h>

bool number_parse(const char *text, const struct number_unit *units, double low, double high,
		  double *value)
{
	static const struct number_unit none[] = { { "", 1 }, { 0 } };
	char *end;
	double number = g_ascii_strtod(text, &end);

	/* strtod() would also take blanks, a sign, hexadecimal digits, "inf" and "nan". */
	if (errno || end == text || !strchr(G_CSET_DIGITS ".", *text) ||
	    end > text + strspn(text, G_CSET_DIGITS ".eE+-"))
		return false;
	end += end[0] == ' ' && end[1];
	for (units = units ?: none; units->name; units++) {
		double product = number * units->factor;

		if (g_ascii_strcasecmp(end, units->name) == 0 && product >= low &&
		    product <= high) {
			*value = product;
			return true;
		}
	}
	return false;
}

static bool has_hex_prefix(const char *text)
{
	return g_ascii_strncasecmp(text, "0x", 2) == 0;
}

bool number_parse_whole(const char *text, unsigned base, uint64_t low, uint64_t high,
			uint64_t *value)
{
	text += base == 16 && has_hex_prefix(text) ? 2 : 0;
	return g_ascii_string_to_unsigned(text, base, low, high, value, NULL);
}

bool number_parse_literal(const char *text, uint64_t *value)
{
	bool negative = *text == '-';
	const char *digits = text + negative;
	unsigned base = has_hex_prefix(digits) ? 16 : *digits == '0' ? 8 : 10;

	if (!number_parse_whole(digits, base, 0, negative ? 1ULL << 63 : UINT64_MAX, value))
		return false;
	*value = negative ? -*value : *value;
	return true;
}
