/* The report's page. All its text is in the HTML, and its script only draws the charts. */
#ifndef OLK_TOOLS_CLI_REPORT_PAGE_H
#define OLK_TOOLS_CLI_REPORT_PAGE_H

#include "tools/cli/report/history.h"

void page_write(FILE *page, const history *run);

/* These write its sections. */
void page_write_headline(FILE *page, const history *run);
void page_write_phases(FILE *page, const history *run);
void page_write_ranks(FILE *page, const history *run);
void page_write_events(FILE *page, const history *run);

/* Writes where an error happened, and its message. */
void page_write_error(FILE *page, const json_t *error);

/* The contents of page.css and charts.js. */
extern const unsigned char page_style[], page_script[];

#endif
