/* Text and figures on the page. Whatever came from a run's files goes through the first two of these. */
#ifndef OLK_TOOLS_CLI_REPORT_HTML_H
#define OLK_TOOLS_CLI_REPORT_HTML_H

#include <stdio.h>

#include "util/json.h"
#include "util/values.h"

/* UTF-8 as text, cut after 2,000 bytes. */
void html_text(FILE *page, const char *text);
/* The same for any value, and for the first 50 of an array's or an object's. */
void html_value(FILE *page, const json_t *value);

short_text format_share(double share);                       /* 12.3% */
short_text format_seconds(double seconds);                   /* 1.23 ms, 4.5 s, 2 h 05 min */
short_text format_scaled(double value, const char *between); /* 1.23, `between`, and k, M, G and so on */

#endif
