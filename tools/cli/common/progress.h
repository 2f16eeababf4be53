/* How training is going: a bar on a terminal, and a few plain lines in a log. */
#ifndef OLK_TOOLS_CLI_COMMON_PROGRESS_H
#define OLK_TOOLS_CLI_COMMON_PROGRESS_H

#include <stdint.h>

typedef struct progress_display {
    int64_t steps;
    int columns;        /* of the bar's line; 0 for no bar */
    int64_t first_step; /* the first that was reported */
    double first_step_ended;
    double last_shown;
} progress_display;

/* `style` is "auto", "bar" or "lines". */
progress_display progress_start(const char *style, int64_t steps);

/* Call after every step that has a loss; not every one is shown. */
void progress_step(progress_display *display, int64_t step, double loss, double tokens_per_s);

#endif
