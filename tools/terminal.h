/* Whether somebody is watching standard error on a terminal, perhaps through a launcher. */
#ifndef OLK_TOOLS_TERMINAL_H
#define OLK_TOOLS_TERMINAL_H

#define USUAL_TERMINAL_COLUMNS 80

/* The width of the terminal where standard error ends up, or 0 if it goes elsewhere or we cannot tell. */
int terminal_columns(void);

#endif
