#include "runtime/core/decimal.h"

#include <locale.h>
#include <stdlib.h>

double olk_read_decimal(const char *text, char **end) {
    locale_t c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    double value = strtod_l(text, end, c_locale);
    freelocale(c_locale);
    return value;
}
