/* Datasets: files of token ids, text or JSON records, read as sequences of a fixed length. The names in this
 * header call a sequence a "row". See docs/reference/data-formats.md. Nothing here needs a job. Everything is
 * local, except opening with a `sum`. */
#ifndef OARLOCK_DATASET_H
#define OARLOCK_DATASET_H

#include "oarlock/chat.h"

typedef struct olk_dataset olk_dataset; /* Files that are open for reading sequences. */

/* Replaces `count` integers by their sums over all parts, as olk_all_reduce_host does over ranks. A part
 * whose opening has failed may call it no more, so its caller must make the others' calls fail, as olk_raise
 * does. */
typedef struct olk_dataset_sum {
    olk_status (*add_up)(void *context, int64_t *values, int64_t count); /* NULL for no sum */
    void *context;                                                       /* passed to it */
} olk_dataset_sum;

/* What these point to is used only while opening. */
typedef struct olk_dataset_options {
    size_t size;
    int64_t seq_len;    /* sequence i of a stream is its tokens i * seq_len to (i + 1) * seq_len, inclusive */
    int64_t vocabulary; /* an id at or beyond this is an error */
    uint64_t seed;      /* of the shuffling */
    bool shuffle;       /* each epoch is a new permutation of all sequences, from the seed alone */
    bool text_as_bytes; /* without this or a tokenizer, text and records are refused */
    int check_part;  /* opening checks the ids in this part of the data, so that ranks can share the work */
    int check_parts; /* how many there are; 0 means 1 */
    olk_progress progress; /* for long openings */
    /* With this the parts open together, and share hashing and tokenizing too. All then report the same fault
     * in the data. Without it each part tokenizes all of the text. */
    olk_dataset_sum sum;
    const olk_tokenizer *tokenizer; /* for text and records; or NULL */
    const olk_chat *chat;           /* for records with `messages` */
    /* Each is NULL, or what to say if the data turns out to need the one that is missing. */
    const char *why_no_tokenizer, *why_no_chat;
    /* A folder that all parts see, made if needed, which keeps what was tokenized for later runs. With NULL,
     * each part has a copy in nameless files in $TMPDIR. */
    const char *cache;
    int32_t end_of_text; /* ends a record if the tokenizer names no such token; with bytes, -1 means byte 0 */
    bool truncate;       /* allow truncation to seq_len to lose over 5% of the targets */
    /* Validation data, or NULL. A file with the same ids as one of its files is left out, unless that would
     * leave nothing. */
    const olk_dataset *held_out;
    /* The remainder of a stream after its full sequences is normally padded to a sequence of its own. With
     * this, remainders are packed together as documents, if that saves over 1% of all sequences. In a dataset
     * with records they are always packed. */
    bool pack_remainders;
    bool keep_line_ends; /* of text; otherwise each CRLF and each lone CR is read as LF */
    /* Only a file's name tells text from records, and keys beside a record's form are listed as unused, where
     * they would be honoured or refused. It is for resuming a run that began under those rules. */
    bool lenient;
    /* Other ids at which the model stops, as its configs list them. A record that ends in one gets no more.
     */
    const int32_t *end_tokens;
    int end_token_count; /* how many there are */
} olk_dataset_options;
#define OLK_DATASET_OPTIONS_INIT OLK_INIT_WITH(olk_dataset_options, OLK_DEFAULT(end_of_text, -1))

/* Maps token files (.npy, llm.c's .bin, Megatron's .idx), text and records in JSON lines, each known by its
 * content. Returns a dataset that the caller closes, or NULL. An epoch predicts each token of a stream once,
 * except the first. A path that is listed twice is read twice. The files must not be truncated while this
 * call runs. Afterwards, reading gives the ids that they had then, or fails with an OLK_ERROR_IO that names
 * the file. */
OLK_API olk_dataset *olk_dataset_open(const char *const *paths, int count, const olk_dataset_options *options,
                                      olk_error *error);
OLK_API void olk_dataset_close(olk_dataset *dataset);

/* Totals over all files. There is at least one sequence. */
OLK_API int64_t olk_dataset_tokens(const olk_dataset *dataset);
OLK_API int64_t olk_dataset_rows(const olk_dataset *dataset);
/* A hash of the data, which is the same on any ranks and wherever the files lie. If there are several parts
 * and no `sum`, files that need no tokenizing count only by their length, and a change to them may go
 * unnoticed. */
OLK_API uint64_t olk_dataset_fingerprint(const olk_dataset *dataset);
/* The same for paths[index] alone; 0 if there is no such file, or it is held out. */
OLK_API uint64_t olk_dataset_file_fingerprint(const olk_dataset *dataset, int index);
/* How many of the files have under two tokens or no record, and so are never read. */
OLK_API int olk_dataset_short_files(const olk_dataset *dataset);
/* Whether paths[index] was left out for being among the options' `held_out`. */
OLK_API bool olk_dataset_is_held_out(const olk_dataset *dataset, int index);
/* Whether any of the files is text or records, read as bytes. */
OLK_API bool olk_dataset_has_text(const olk_dataset *dataset);

/* The most unused keys that a dataset lists. */
#define OLK_MAX_UNUSED_KEYS 100

/* Totals over all files. */
typedef struct olk_dataset_info {
    size_t size;
    int64_t tokens;            /* as olk_dataset_tokens */
    int64_t inputs;            /* the input tokens of an epoch, without padding */
    int64_t targets;           /* an epoch's labels that count in the loss */
    int64_t records;           /* in the files of JSON lines */
    int64_t conversations;     /* the records that have `messages` */
    int64_t idle_records;      /* left out, as they have no target */
    int64_t cut_records;       /* truncated to seq_len, and therefore losing targets */
    int64_t lost_targets;      /* the targets that truncation loses */
    int64_t longest_cut;       /* the sequence length that would truncate nothing; 0 if none is */
    int64_t dropped_bytes;     /* of text that the tokenizer has no token for */
    int64_t remainder_rows;    /* the sequences that hold the streams' remainders */
    bool packed;               /* sequences may have several documents; use olk_dataset_read_packed */
    bool all_held_out;         /* every file is among the options' `held_out`, and so none was left out */
    int64_t changed_line_ends; /* of text: each CRLF and lone CR that is read as LF */
    int64_t masked_answers;    /* that a key, such as "weight": 0, masks from the loss */
    int64_t rejected_records;  /* left out, since a key such as "label": false says so */
    int64_t adjusted_records;  /* whose ids or labels a key, or a special token of their own, has changed */
    /* The first keys that records have and do not use, as in "id" and "messages[].name". They belong to the
     * dataset. */
    const char *const *unused_keys;
    int64_t unused_key_count; /* how many are listed */
    int64_t empty_answers;    /* unmasked answers and completions that have only white space */
    int64_t inner_ends;       /* messages and completions that go on after an end token of their own */
} olk_dataset_info;
#define OLK_DATASET_INFO_INIT OLK_INIT(olk_dataset_info)

/* Fills a struct that was set with its initialiser. */
OLK_API olk_status olk_dataset_describe(const olk_dataset *dataset, olk_dataset_info *info);

/* Fills `tokens` and `labels`, each [count, seq_len], with `count` sequences from number `first`. Sequences
 * are numbered through one epoch after another, without end. The labels of padding are OLK_IGNORE. A dataset
 * that is `packed` is refused. */
OLK_API olk_status olk_dataset_read(const olk_dataset *dataset, int64_t first, int64_t count, int32_t *tokens,
                                    int32_t *labels, olk_error *error);

/* The same for any dataset, with the batch's other two fields. Each record or remainder in a packed sequence
 * is a document, whose positions start at 0; so is any padding after them. Labels that are masked from the
 * loss are OLK_IGNORE. */
OLK_API olk_status olk_dataset_read_packed(const olk_dataset *dataset, int64_t first, int64_t count,
                                           int32_t *tokens, int32_t *labels, int32_t *positions,
                                           int32_t *documents, olk_error *error);

/* Has part 0 write the ids of one text or token file as a .npy of uint16 or, if the vocabulary needs it,
 * uint32. The file is written atomically, and replaces only a file that this function wrote. The options
 * about sequences are not used. Fills `info` unless it is NULL. */
OLK_API olk_status olk_dataset_write_npy(const char *path, const char *npy_path,
                                         const olk_dataset_options *options, olk_dataset_info *info,
                                         olk_error *error);

#endif
