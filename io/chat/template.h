/* Finding and recognising the chat template in a model's folder. */
#ifndef OLK_IO_CHAT_TEMPLATE_H
#define OLK_IO_CHAT_TEMPLATE_H

#include "io/chat/formats.h"

/* Sets `variant` to the template's, whose format is NULL if it is not known. Sets `file` to the name of the
 * file that holds it, a static string, or to NULL if the folder has no template. */
olk_status olk_chat_recognise(const char *folder, olk_chat_variant *variant, const char **file,
                              olk_error *error);

#endif
