/* Finding validation files among the training files. Files are compared by their ids, so that a different
 * name, format or kind of line end does not hide a match. */
#ifndef OLK_IO_DATASET_HELD_OUT_H
#define OLK_IO_DATASET_HELD_OUT_H

#include "io/dataset/corpus.h"

/* Marks the sources that corpus->held_out has too. If that would leave nothing to train on, it marks none and
 * sets `is_all_held_out`. This is not collective. */
olk_status olk_corpus_hold_out(olk_corpus *corpus, olk_error *error);

#endif
