/* JSON that stays valid whatever goes into it. */
#ifndef OLK_TOOLS_CLI_COMMON_JSON_OUTPUT_H
#define OLK_TOOLS_CLI_COMMON_JSON_OUTPUT_H

#include <jansson.h>

/* Fifteen digits give back any number as it was typed. */
#define JSON_STYLE JSON_REAL_PRECISION(15)

/* Each returns a new reference, or NULL if memory has run out. */

/* A string, or null for NULL. If the bytes are not UTF-8, those beyond ASCII are spelled as in \xe9. */
json_t *json_from_bytes(const char *bytes);

/* A number, or null if it is not finite. */
json_t *json_from_real(double value);

#endif
