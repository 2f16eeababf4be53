/* Finding the BOS and EOS tokens that a record's text already has because a template wrote it, so that they
 * are not added twice. */
#ifndef OLK_IO_DATASET_SPECIAL_TOKENS_H
#define OLK_IO_DATASET_SPECIAL_TOKENS_H

#include "oarlock/dataset.h"

/* Removes the tokens that OLK_ENCODE_ADD_BEFORE added, if the text starts with them too. Returns how many it
 * removed. */
int64_t olk_drop_doubled_start(const olk_dataset_options *options, olk_ids *ids);

/* Whether the ids from `first` have `end_of_text` or another of the model's end tokens, with only white space
 * and special tokens after it. */
bool olk_has_end_token(const olk_dataset_options *options, int32_t end_of_text, const olk_ids *ids,
                       int64_t first);

/* Whether the ids from `first` are all white space and special tokens. */
bool olk_has_no_words(const olk_dataset_options *options, const olk_ids *ids, int64_t first);

/* Whether the ids from `first` have more text after such an end token. */
bool olk_has_inner_end(const olk_dataset_options *options, int32_t end_of_text, const olk_ids *ids,
                       int64_t first);

#endif
