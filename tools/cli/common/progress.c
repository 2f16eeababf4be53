#include "tools/cli/common/progress.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "tools/cli/common/console.h"
#include "util/terminal.h"
#include "util/values.h"

enum {
    LOG_LINES = 20,      /* spread over a run's steps */
    LINES_OVER_BAR = 10, /* so that the loss's course stays on the screen */
    LOG_SILENCE_SECONDS = 60,
    REDRAWS_A_SECOND = 10,
    NARROWEST_BAR = 5,
    WIDEST_BAR = 40
};

progress progress_start(progress_style style, int64_t steps) {
    progress meter = {.steps = steps};
    if (style != PROGRESS_LINES && console_prints())
        meter.columns = terminal_columns();
    if (style == PROGRESS_BAR && meter.columns == 0)
        meter.columns = USUAL_TERMINAL_COLUMNS;
    return meter;
}

static void draw_bar(const progress *meter, int64_t step, const char *figures) {
    /* A line that reached the last column could wrap, and then not be replaced. */
    int room = meter->columns - 1;
    int width = (int)fmin(WIDEST_BAR, room - (int)(strlen(figures) + strlen(" []")));
    char line[256];
    if (width >= NARROWEST_BAR) {
        char bar[WIDEST_BAR + 1] = "";
        memset(bar, '.', width);
        memset(bar, '#', width * step / meter->steps);
        snprintf(line, sizeof line, "%s [%s]", figures, bar);
    } else {
        snprintf(line, sizeof line, "%.*s", room, figures);
    }
    console_status(line);
}

void progress_step(progress *meter, int64_t step, double loss, double tokens_per_s) {
    double now = clock_seconds();
    if (meter->first_step == 0) {
        meter->first_step = step;
        meter->first_step_ended = now;
    }

    bool has_bar = meter->columns > 0;
    int64_t lines = has_bar ? LINES_OVER_BAR : LOG_LINES;
    bool milestone =
        step == meter->first_step || step == meter->steps || step % ((meter->steps + lines - 1) / lines) == 0;
    if (!milestone && now - meter->last_shown < (has_bar ? 1.0 / REDRAWS_A_SECOND : LOG_SILENCE_SECONDS))
        return;
    meter->last_shown = now;

    char figures[192];
    int length = snprintf(figures, sizeof figures, "step %*" PRId64 "/%" PRId64 "  loss %.4f  %s tokens/s",
                          snprintf(NULL, 0, "%" PRId64, meter->steps), step, meter->steps, loss,
                          format_count(llround(tokens_per_s)).text);
    /* The first step warms caches up, and says little about the rest. */
    if (step > meter->first_step) {
        double pace = (now - meter->first_step_ended) / (double)(step - meter->first_step);
        snprintf(figures + length, sizeof figures - length, "  %s left",
                 format_duration(pace * (double)(meter->steps - step)).text);
    }
    if (milestone || !has_bar)
        console_note("%s", figures);
    if (has_bar && step < meter->steps)
        draw_bar(meter, step, figures);
}
