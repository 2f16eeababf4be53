#include "tools/cli/common/progress.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "runtime/core/arithmetic.h"
#include "tools/cli/common/console.h"
#include "util/clock.h"
#include "util/terminal.h"
#include "util/values.h"

enum {
    LOG_LINES = 20,      /* spread over a run's steps */
    LINES_OVER_BAR = 10, /* so that the loss's course stays on the screen */
    LOG_SILENCE_SECONDS = 60,
    REDRAWS_PER_SECOND = 10,
    NARROWEST_BAR = 5,
    WIDEST_BAR = 40
};

progress_display progress_start(const char *style, int64_t steps) {
    progress_display display = {.steps = steps};
    if (strcmp(style, "lines") != 0 && console_prints())
        display.columns = terminal_columns();
    if (strcmp(style, "bar") == 0 && display.columns == 0)
        display.columns = USUAL_TERMINAL_COLUMNS;
    return display;
}

static void draw_bar(const progress_display *display, int64_t step, const char *metrics) {
    /* A line that reached the last column could wrap, and then not be replaced. */
    int room = display->columns - 1;
    int width = (int)fmin(WIDEST_BAR, room - (int)(strlen(metrics) + strlen(" []")));
    char line[256];
    if (width >= NARROWEST_BAR) {
        char bar[WIDEST_BAR + 1] = "";
        memset(bar, '.', width);
        memset(bar, '#', width * step / display->steps);
        snprintf(line, sizeof line, "%s [%s]", metrics, bar);
    } else {
        snprintf(line, sizeof line, "%.*s", room, metrics);
    }
    console_status(line);
}

void progress_step(progress_display *display, int64_t step, double loss, double tokens_per_s) {
    double now = clock_seconds();
    if (display->first_step == 0) {
        display->first_step = step;
        display->first_step_ended = now;
    }

    bool has_bar = display->columns > 0;
    int64_t lines = has_bar ? LINES_OVER_BAR : LOG_LINES;
    bool milestone = step == display->first_step || step == display->steps ||
                     step % (olk_divide_up(display->steps, lines)) == 0;
    if (!milestone && now - display->last_shown < (has_bar ? 1.0 / REDRAWS_PER_SECOND : LOG_SILENCE_SECONDS))
        return;
    display->last_shown = now;

    char metrics[192];
    int length = snprintf(metrics, sizeof metrics, "step %*" PRId64 "/%" PRId64 "  loss %.4f  %s tokens/s",
                          snprintf(NULL, 0, "%" PRId64, display->steps), step, display->steps, loss,
                          format_count(llround(tokens_per_s)).text);
    /* The first step warms caches up, and says little about the rest. */
    if (step > display->first_step) {
        double pace = (now - display->first_step_ended) / (double)(step - display->first_step);
        snprintf(metrics + length, sizeof metrics - length, "  %s left",
                 format_duration(pace * (double)(display->steps - step)).text);
    }
    if (milestone || !has_bar)
        console_note("%s", metrics);
    if (has_bar && step < display->steps)
        draw_bar(display, step, metrics);
}
