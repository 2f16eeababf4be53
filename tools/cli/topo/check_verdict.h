/* Collects what `oarlock topo --check` finds, and derives the verdict. The findings are kept as the JSON that
 * --json prints. */
#ifndef OLK_TOOLS_CLI_TOPO_CHECK_VERDICT_H
#define OLK_TOOLS_CLI_TOPO_CHECK_VERDICT_H

#include <jansson.h>

#include "oarlock.h"
#include "tools/cli/command.h"

typedef struct findings {
    json_t *object;
    bool lacked_memory; /* some findings were lost for that reason */
} findings;

/* The caller releases `object` with json_decref. */
findings findings_begin(void);

/* A NULL host means the job as a whole, and a subject of "" means the host as a whole. */
void findings_add(findings *found, olk_health_outcome outcome, const char *host, const char *check,
                  const char *subject, const char *detail);

/* Sets the verdict, and returns its status. */
exit_status findings_conclude(findings *found);

void findings_print(const findings *found);

#endif
