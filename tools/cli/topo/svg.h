/* Draws hosts as an SVG picture. */
#ifndef OLK_TOOLS_CLI_TOPO_SVG_H
#define OLK_TOOLS_CLI_TOPO_SVG_H

#include <jansson.h>

#include "oarlock.h"

/* Draws each kind of host from facts_fold, one below another. */
olk_status svg_write(const json_t *kinds, const char *name, olk_error *error);

#endif
