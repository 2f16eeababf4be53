/* Writing text and numbers to the page. Anything that came from a run's files must go through html_text or
 * html_value, which escape it. */
#ifndef OLK_TOOLS_CLI_REPORT_HTML_H
#define OLK_TOOLS_CLI_REPORT_HTML_H

#include <stdio.h>

#include "util/json.h"
#include "util/values.h"

/* Writes UTF-8 as escaped text, truncated after 2,000 bytes. */
void html_text(FILE *page, const char *text);
/* Does the same for any JSON value. Of an array or an object, it writes the first 50 members. */
void html_value(FILE *page, const json_t *value);

short_text format_percent(double fraction);                  /* 12.3% */
short_text format_seconds(double seconds);                   /* 1.23 ms, 4.5 s, 2 h 05 min */
short_text format_scaled(double value, const char *between); /* 1.23, `between`, and k, M, G and so on */

#endif
