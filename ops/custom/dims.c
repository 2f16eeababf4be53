/* Parses a custom op's einsum-style `dims`, such as "...k, kn -> ...n", and checks shapes against it. */
#include "ops/custom/dims.h"

#include <inttypes.h>
#include <string.h>

#include "runtime/tensor/shape.h"

#define BLANKS " \t\r\n"
#define UNNAMED '_'

static bool may_be_sharded(char letter) {
    return letter >= 'a' && letter <= 'z';
}

static bool is_letter(char letter) {
    return may_be_sharded(letter) || (letter >= 'A' && letter <= 'Z');
}

static bool refuse(const olk_call *call, const olk_dims *dims, const char *at, const char *why) {
    return olk_fail(
        call, OLK_ERROR_ARGUMENT,
        "the op's dims are \"%.300s\", and at character %td %s; a matmul's are \"...k, kn -> ...n\"",
        dims->text, at - dims->text + 1, why);
}

/* Skips blanks, and then skips `word` if it comes next. Returns whether it did. */
static bool take(const char **at, const char *word) {
    *at += strspn(*at, BLANKS);
    bool found = strncmp(*at, word, strlen(word)) == 0;
    if (found)
        *at += strlen(word);
    return found;
}

static bool read_term(const olk_call *call, const olk_dims *dims, const char **at, olk_dims_term *term) {
    term->any = take(at, "*");
    term->leading = !term->any && take(at, "...");
    for (int count = 0; !term->any; count++, ++*at) {
        *at += strspn(*at, BLANKS);
        if (!is_letter(**at) && **at != UNNAMED)
            break;
        if (count == OLK_MAX_DIMS)
            return refuse(call, dims, *at, "a tensor has more dimensions than OLK_MAX_DIMS");
        if (may_be_sharded(**at) && strchr(term->letters, **at))
            return refuse(call, dims, *at, "a tensor has a letter twice, which must then be a capital");
        term->letters[count] = **at;
    }
    return true;
}

static bool read_list(const olk_call *call, olk_dims *dims, const char **at, int *count) {
    do {
        if (*count == OLK_CUSTOM_MAX_TENSORS)
            return refuse(call, dims, *at, "there are more tensors than OLK_CUSTOM_MAX_TENSORS");
        if (!read_term(call, dims, at, &dims->terms[dims->inputs + dims->outputs]))
            return false;
        ++*count;
    } while (take(at, ","));
    return true;
}

bool olk_dims_read(const olk_call *call, const char *text, olk_dims *dims) {
    *dims = (olk_dims){.text = text};
    if (!read_list(call, dims, &text, &dims->inputs))
        return false;
    if (!take(&text, "->"))
        return refuse(call, dims, text, "there must be a letter, '_', ',' or \"->\"");
    if (!read_list(call, dims, &text, &dims->outputs))
        return false;
    if (*text)
        return refuse(call, dims, text, "there must be a letter, '_', ',' or the end");
    return true;
}

#define NUMBERED(word) word " 0", word " 1", word " 2", word " 3", word " 4", word " 5", word " 6", word " 7"

const char *olk_dims_name(const olk_dims *dims, int term) {
    static const char *const inputs[] = {NUMBERED("input")}, *const outputs[] = {NUMBERED("output")};
    _Static_assert(COUNT_OF(inputs) == OLK_CUSTOM_MAX_TENSORS, "each tensor needs a name");
    return term < dims->inputs ? inputs[term] : outputs[term - dims->inputs];
}

static bool bind_leading(const olk_call *call, olk_dims *dims, const char *name, olk_shape shape, int count) {
    olk_shape leading = {.dims = count};
    memcpy(leading.size, shape.size, (size_t)count * sizeof *shape.size);
    if (!dims->leading_source) {
        dims->leading_source = name;
        dims->leading = leading;
    }
    if (olk_shape_equal(leading, dims->leading))
        return true;
    return olk_fail(call, OLK_ERROR_SHAPE, "in \"%.300s\", \"...\" is %s for %s, but %s for %s %s",
                    dims->text, OLK_SHAPE_TEXT(dims->leading), dims->leading_source, OLK_SHAPE_TEXT(leading),
                    name, OLK_SHAPE_TEXT(shape));
}

static bool bind_letter(const olk_call *call, olk_dims *dims, const char *name, olk_shape shape, int dim,
                        char letter) {
    const char **source = &dims->of_letter[letter - 'A'].source;
    int64_t *size = &dims->of_letter[letter - 'A'].size;
    if (!*source) {
        *source = name;
        *size = shape.size[dim];
    }
    if (*size == shape.size[dim])
        return true;
    return olk_fail(call, OLK_ERROR_SHAPE,
                    "in \"%.300s\", %c is %" PRId64 " for %s, but %" PRId64 " for %s %s", dims->text, letter,
                    *size, *source, shape.size[dim], name, OLK_SHAPE_TEXT(shape));
}

bool olk_dims_bind(const olk_call *call, olk_dims *dims, int term, olk_shape shape) {
    const olk_dims_term *own = &dims->terms[term];
    const char *name = olk_dims_name(dims, term);
    int letters = (int)strlen(own->letters), leading = shape.dims - letters;
    if (!olk_ok(call) || own->any)
        return olk_ok(call);
    if (leading < 0 || (leading > 0 && !own->leading))
        return olk_fail(call, OLK_ERROR_SHAPE, "%s is %s, but in \"%.300s\" it has %s%d dimension%s", name,
                        OLK_SHAPE_TEXT(shape), dims->text, own->leading ? "at least " : "", letters,
                        letters == 1 ? "" : "s");
    if (own->leading)
        bind_leading(call, dims, name, shape, leading);
    for (int i = 0; i < letters; i++)
        if (own->letters[i] != UNNAMED)
            bind_letter(call, dims, name, shape, leading + i, own->letters[i]);
    return olk_ok(call);
}

bool olk_dims_shape(const olk_call *call, const olk_dims *dims, int term, olk_shape *shape) {
    const olk_dims_term *own = &dims->terms[term];
    if (own->leading && !dims->leading_source)
        return olk_fail(call, OLK_ERROR_ARGUMENT,
                        "in \"%.300s\", %s has \"...\" and no input does; \"*\" stands for any shape",
                        dims->text, olk_dims_name(dims, term));
    if (own->any)
        *shape = OLK_SHAPE(-1);
    else if (own->leading)
        *shape = dims->leading;
    else
        *shape = (olk_shape){0};
    for (const char *letter = own->letters; *letter; letter++) {
        if (shape->dims == OLK_MAX_DIMS)
            return olk_fail(
                call, OLK_ERROR_SHAPE, "in \"%.300s\", \"...\" is %s, which gives %s more than %d dimensions",
                dims->text, OLK_SHAPE_TEXT(dims->leading), olk_dims_name(dims, term), OLK_MAX_DIMS);
        bool known = *letter != UNNAMED && dims->of_letter[*letter - 'A'].source;
        shape->size[shape->dims++] = known ? dims->of_letter[*letter - 'A'].size : -1;
    }
    return olk_ok(call);
}

olk_rule_text olk_dims_for_rule(const olk_dims_term *term, int count) {
    olk_rule_text rule = {0};
    char *end = stpcpy(rule.text, term->leading ? "..." : "");
    if (term->any)
        memset(end, UNNAMED, (size_t)count);
    for (const char *letter = term->letters; *letter; letter++)
        *end++ = (char)(may_be_sharded(*letter) ? *letter : UNNAMED);
    return rule;
}

bool olk_dims_shard_is_empty(const olk_dims_term *term, olk_shape shape) {
    int leading = shape.dims - (int)strlen(term->letters);
    for (int dim = 0; dim < shape.dims && !term->any; dim++)
        if (shape.size[dim] == 0 && (dim < leading || may_be_sharded(term->letters[dim - leading])))
            return true;
    return false;
}
