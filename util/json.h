/* Writing JSON that stays valid whatever goes into it, and reading members that may be absent. */
#ifndef OLK_UTIL_JSON_H
#define OLK_UTIL_JSON_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* Fifteen digits give back any number as it was typed. */
#define JSON_STYLE JSON_REAL_PRECISION(15)
/* The same for a file that people read. */
#define JSON_DOCUMENT_STYLE (JSON_STYLE | JSON_INDENT(2))

/* Each returns a new reference, or NULL if memory has run out. */

/* A string, or null for NULL. If the bytes are not UTF-8, those beyond ASCII are spelled as in \xe9. */
json_t *json_from_bytes(const char *bytes);

/* A number, or null if it is not finite. */
json_t *json_from_real(double value);

/* `object` with the members of `more` added. It takes over both references, and is NULL if either is. */
json_t *json_merge(json_t *object, json_t *more);

/* A NULL object has no members. */

/* NaN unless the member is a number. */
double number_in(const json_t *object, const char *key);

/* 0 unless the member is an integer. */
int64_t integer_in(const json_t *object, const char *key);

/* Whether the member is this string. */
bool json_has_text(const json_t *object, const char *key, const char *text);

#endif
