/* The chat template of a model's folder. */
#ifndef OLK_IO_CHAT_TEMPLATE_H
#define OLK_IO_CHAT_TEMPLATE_H

#include "io/chat/formats.h"

/* Sets `format` to the template's, or to NULL if it is not known. Sets `file` to the name of the file that
 * holds it, a static string, or to NULL if the folder has no template. */
olk_status olk_chat_recognise(const char *folder, const olk_chat_format **format, const char **file,
                              olk_error *error);

#endif
