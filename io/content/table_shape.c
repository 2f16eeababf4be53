/* Telling a CSV or TSV table from prose. Prose has commas too, so a table must have a header of bare names,
 * and rows that agree with it. */
#include <ctype.h>

#include "io/content/content.h"
#include "runtime/core/arithmetic.h"

enum {
    SAMPLE_BYTES = 1 << 16,
    MAX_TITLE_ROWS = 5, /* spreadsheets put a title, or "sep=;", above the header */
    MAX_NAME_BYTES = 40,
    FEW_ROWS = 3 /* This many rows may agree by chance. */
};

static const struct separator {
    char character;
    const char *name;
} separators[] = {{',', "commas"}, {'\t', "tabs"}, {';', "semicolons"}, {'|', "bars"}};

/* What datasets call their columns. */
static const char *const usual_names[] = {
    "text",     "prompt", "completion", "messages",  "conversations", "instruction", "input",
    "output",   "query",  "question",   "answer",    "response",      "chosen",      "rejected",
    "sentence", "system", "user",       "assistant", "role",          "content",     "label"};

typedef struct cursor {
    const char *at, *end;
    char separator;
    bool is_truncated; /* the text goes on after `end` */
} cursor;

typedef struct row {
    int cells;
    int names, usual_names; /* cells that could head a column, and those that often do */
    int padded;             /* cells after a separator and a space, as in prose */
    bool starts_empty;      /* as pandas heads its index */
} row;

static bool is_name(const char *cell, size_t size) {
    int spaces = 0;
    for (size_t i = 0; i < size; i++) {
        unsigned char byte = cell[i];
        if (byte == ' ')
            spaces++;
        if (byte < 0x80 && !isalnum(byte) && !strchr(" _-.", byte))
            return false;
    }
    return size > 0 && size <= MAX_NAME_BYTES && spaces <= 2 && !isdigit((unsigned char)cell[0]) &&
           cell[size - 1] != '.';
}

static bool is_usual_name(const char *cell, size_t size) {
    for (int i = 0; i < COUNT_OF(usual_names); i++)
        if (strlen(usual_names[i]) == size && strncasecmp(cell, usual_names[i], size) == 0)
            return true;
    return false;
}

static void count_cell(row *to, const char *begin, const char *end) {
    if (to->cells == 0 && begin == end)
        to->starts_empty = true;
    if (to->cells > 0 && begin < end && *begin == ' ')
        to->padded++;
    to->cells++;
    while (begin < end && (*begin == ' ' || *begin == '"'))
        begin++;
    while (begin < end && (end[-1] == ' ' || end[-1] == '"'))
        end--;
    if (is_name(begin, end - begin))
        to->names++;
    if (is_usual_name(begin, end - begin))
        to->usual_names++;
}

/* Reads the next row that is not blank. At the end of the text, the row has no cells. */
static row read_row(cursor *in) {
    row found = {0};
    while (in->at < in->end && olk_ends_line(*in->at))
        in->at++;
    if (in->at == in->end)
        return found;
    for (;;) {
        const char *cell = in->at;
        /* A quoted cell may hold separators and line ends. */
        for (bool is_quoted = false; in->at < in->end; in->at++) {
            if (!is_quoted && (*in->at == in->separator || olk_ends_line(*in->at)))
                break;
            if (*in->at == '"' && *cell == '"')
                is_quoted = !is_quoted;
        }
        count_cell(&found, cell, in->at);
        if (in->at == in->end)
            return found;
        char terminator = *in->at++;
        if (terminator != in->separator)
            return found;
    }
}

/* How many of the rows below a header agree with it, in each way. */
typedef struct agreement {
    int rows, alike, as_wide, with_separator;
} agreement;

static agreement compare_rows(row header, cursor rest) {
    agreement found = {0};
    for (row next = read_row(&rest); next.cells > 0; next = read_row(&rest)) {
        found.rows++;
        if (next.cells == header.cells)
            found.alike++;
        if (next.cells > 1)
            found.with_separator++;
        if (next.cells >= header.cells || (rest.is_truncated && rest.at == rest.end))
            found.as_wide++;
    }
    return found;
}

static bool heads_a_table(row header, cursor rest, bool is_first, bool named_as_table) {
    /* Tabs also indent, and bars start the rows of Markdown's tables. */
    bool has_index =
        header.starts_empty && rest.separator != '|' && (rest.separator != '\t' || header.cells > 2);
    int odd_cells = header.cells - header.names - (has_index ? 1 : 0);
    bool is_plain = odd_cells == 0 && header.padded == 0;
    int odd_cells_allowed = header.cells > 2 ? 1 : 0, usual_names_needed = header.padded > 0 ? 2 : 1;
    bool is_usual = odd_cells <= odd_cells_allowed && header.usual_names >= usual_names_needed;
    if (header.cells < 2 || !(is_plain || is_usual || named_as_table))
        return false;
    agreement below = compare_rows(header, rest);
    /* A header of records' keys tells a table however ragged its rows are. Below a title, it may be quoted in
     * prose. */
    bool has_only_keys = header.usual_names == header.cells;
    bool has_keys =
        is_usual && (has_only_keys || (header.padded == 0 && (is_plain || header.usual_names > 1)));
    if (has_keys && is_first)
        return below.rows > 0;
    if (has_only_keys && below.rows > FEW_ROWS && 2 * below.with_separator >= below.rows)
        return true;
    /* Hand-written tables leave separators unquoted, which widens a row. */
    if (is_usual && is_first)
        return below.rows > 0 && 2 * below.as_wide >= below.rows;
    /* The sample may end within its last row. */
    bool are_many = below.rows > FEW_ROWS;
    int excused = are_many ? 1 : 0;
    bool agree = below.alike > 0 && 10 * (below.alike + excused) >= 9 * below.rows;
    return agree && (are_many || is_usual || named_as_table);
}

const char *olk_table_separator(const char *text, int64_t size, bool named_as_table) {
    for (int i = 0; i < COUNT_OF(separators) && size > 0; i++) {
        cursor in = {.at = text,
                     .end = text + olk_min_i64(size, SAMPLE_BYTES),
                     .separator = separators[i].character,
                     .is_truncated = size > SAMPLE_BYTES};
        if (!named_as_table && !memchr(text, in.separator, in.end - text))
            continue;
        for (int above = 0; above <= MAX_TITLE_ROWS; above++) {
            row header = read_row(&in);
            bool is_one_column = named_as_table && above == 0 && header.cells == 1 && header.usual_names == 1;
            if (is_one_column || heads_a_table(header, in, above == 0, named_as_table))
                return separators[i].name;
        }
    }
    return NULL;
}
