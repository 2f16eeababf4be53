/* Reading numbers from text. A program that links the library may have a locale with a decimal comma, and
 * options, environment variables and data files must mean the same in it. */
#ifndef OLK_RUNTIME_CORE_DECIMAL_H
#define OLK_RUNTIME_CORE_DECIMAL_H

/* strtod, with a decimal point in any locale. */
double olk_read_decimal(const char *text, char **end);

#endif
