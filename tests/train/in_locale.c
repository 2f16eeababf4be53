/* Usage: in_locale NAME VALUE...
 * Trains with these options in the environment's locale, which must have a decimal comma. */
#include <locale.h>
#include <stdio.h>
#include <string.h>

#include "oarlock.h"

int main(int argc, char **argv) {
    if (!setlocale(LC_NUMERIC, "") || strcmp(localeconv()->decimal_point, ",") != 0) {
        fputs("the locale has no decimal comma\n", stderr);
        return 2;
    }
    olk_trainer *trainer = olk_trainer_create(NULL, NULL);
    for (int i = 1; i + 1 < argc; i += 2)
        olk_trainer_set(trainer, argv[i], argv[i + 1]);
    olk_trainer_set_number(trainer, "dropout", 0.125);
    olk_status status = olk_trainer_train(trainer);
    if (status != OLK_OK)
        fprintf(stderr, "%s\n", olk_trainer_error(trainer)->message);
    olk_trainer_destroy(trainer);
    return status == OLK_OK ? 0 : 1;
}
