/* Reading a file of JSON lines of any length, while it may still be growing. */
#ifndef OLK_TOOLS_REPORT_LINES_H
#define OLK_TOOLS_REPORT_LINES_H

#include "oarlock.h"
#include "tools/json_output.h"

/* Whole numbers are read as reals, so that none is too large. */
#define LENIENT_JSON (JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL)

/* `record` is borrowed, and NULL for a line that is not an object or is over 1 MiB. */
typedef void line_reader(void *context, json_t *record);

/* Gives each line in order, but for blank ones and a last one that is only half written. NaN and Infinity
 * arrive as values that are not numbers. */
olk_status lines_read(const char *name, line_reader *reader, void *context, olk_error *error);

#endif
