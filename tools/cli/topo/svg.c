/* Draws the picture of `oarlock topo --svg`.
 *
 * Each package is drawn as a box of NUMA nodes, whose cores and devices have the colours of their ranks. The
 * matrix of links is below. A function that draws takes the y of its top, and returns the y of its bottom. */
#include "tools/cli/topo/svg.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/core/arithmetic.h"
#include "runtime/core/error.h"
#include "tools/cli/command.h"
#include "tools/cli/topo/facts.h"
#include "tools/cli/topo/text.h"
#include "util/files.h"

enum {
    MARGIN = 20,
    GAP = 10,
    BOX_WIDTH = 510,
    PAGE_WIDTH = 2 * BOX_WIDTH + 3 * MARGIN,
    INNER_WIDTH = BOX_WIDTH - 2 * GAP,
    CORE_PITCH = 24,
    DEVICE_WIDTH = (INNER_WIDTH - GAP) / 2,
    DEVICE_HEIGHT = 40,
    CELL_WIDTH = 50,
    CELL_HEIGHT = 24,
    LINE_HEIGHT = 20
};

/* The owner of a core or a device is the index of a rank on the host, or one of these. */
enum {
    NOBODY = -1,
    SEVERAL = -2
};

typedef struct picture {
    FILE *out;
    int width;
    const json_t *machine, *affinities;
    int owner[OLK_MAX_CPUS];  /* for each CPU */
    bool drawn[OLK_MAX_CPUS]; /* for each core, by its first CPU; it may be near several NUMA nodes */
} picture;

/* `style` is a list of CSS classes. Text that is wider than `most` small letters is truncated with an
 * ellipsis. */
static void draw_text(const picture *page, int x, int y, const char *style, int most, const char *text) {
    fprintf(page->out, "<text x=\"%d\" y=\"%d\" class=\"%s\">", x, y, style);
    for (double width = 0; *text; text++) {
        bool starts_character = (*text & 0xc0) != 0x80;
        bool is_wide = *text & 0x80 || isupper((unsigned char)*text);
        if (starts_character)
            width += is_wide ? 1.4 : 1;
        if (width > most) {
            fputs("&#8230;", page->out);
            break;
        }
        if (strchr("<>&", *text))
            fprintf(page->out, "&#%d;", *text);
        else
            fputc(*text, page->out);
    }
    fputs("</text>\n", page->out);
}

static void draw_box(const picture *page, int x, int y, int width, int height, const char *fill,
                     const char *edge) {
    fprintf(page->out,
            "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" rx=\"3\" fill=\"%s\" stroke=\"%s\"/>\n", x, y,
            width, height, fill, edge);
}

static const char *colour_of(int affinity) {
    static const char *const colours[] = {"#8dd3c7", "#fdd17f", "#bebada", "#fb9f94",
                                          "#9cc3de", "#c4e58a", "#fccde5", "#e0c9a6"};
    if (affinity == NOBODY)
        return "#f2f2f2";
    return affinity == SEVERAL ? "#c8c8c8" : colours[affinity % COUNT_OF(colours)];
}

static int rank_in(const picture *page, int affinity) {
    return (int)number_at(json_array_get(page->affinities, affinity), "rank");
}

static int number_or(const json_t *object, const char *key, int absent) {
    return json_is_integer(json_object_get(object, key)) ? (int)number_at(object, key) : absent;
}

static int cpu_at(const json_t *object, size_t index) {
    return (int)json_integer_value(json_array_get(json_object_get(object, "cpus"), index));
}

static bool has_cpu(const json_t *object, int cpu) {
    for (size_t i = 0; i < json_array_size(json_object_get(object, "cpus")); i++)
        if (cpu_at(object, i) == cpu)
            return true;
    return false;
}

static int owner_of_core(const picture *page, const json_t *core) {
    int owner = NOBODY;
    for (size_t i = 0; i < json_array_size(json_object_get(core, "cpus")); i++) {
        int next = page->owner[cpu_at(core, i)];
        if (next != NOBODY && next != owner)
            owner = owner == NOBODY ? next : SEVERAL;
    }
    return owner;
}

/* Draws the package's cores that are near `node`, or all that are left if that is NULL. */
static int draw_cores(picture *page, int x, int y, int package, const json_t *node) {
    int count = 0, across = INNER_WIDTH / CORE_PITCH;
    size_t index;
    const json_t *core;
    json_array_foreach(json_object_get(page->machine, "cores"), index, core) {
        int cpu = cpu_at(core, 0), owner = owner_of_core(page, core);
        if (page->drawn[cpu] || number_or(core, "package", -1) != package || (node && !has_cpu(node, cpu)))
            continue;
        page->drawn[cpu] = true;
        int left = x + count % across * CORE_PITCH, top = y + count / across * CORE_PITCH;
        draw_box(page, left, top, CORE_PITCH - 3, CORE_PITCH - 3, colour_of(owner), "#999");
        if (owner != NOBODY)
            draw_text(page, left + CORE_PITCH / 2 - 1, top + 14, "small middle", 5,
                      owner == SEVERAL ? "+" : format_count(rank_in(page, owner)).text);
        count++;
    }
    return y + (int)olk_divide_up(count, across) * CORE_PITCH + (count ? 4 : 0);
}

static void draw_device(const picture *page, int x, int y, const json_t *device) {
    bool is_gpu = !json_object_get(device, "rdma");
    const char *pci = text_at(device, "pci"), *role = is_gpu ? "gpu" : "nic";
    int owner = NOBODY, users = 0;
    for (size_t i = 0; i < json_array_size(page->affinities); i++) {
        if (strcmp(text_at(json_array_get(page->affinities, i), role), pci) == 0) {
            users++;
            owner = users > 1 ? SEVERAL : (int)i;
        }
    }
    draw_box(page, x, y, DEVICE_WIDTH, DEVICE_HEIGHT, is_gpu ? colour_of(owner) : "#fff",
             is_gpu ? "#333" : "#999");
    draw_text(page, x + 8, y + 16, "bold", 8, label_of(page->machine, pci).text);
    draw_text(page, x + 66, y + 16, "", 16, pci);
    draw_text(page, x + 8, y + 32, "small", 35, description_of(device).text);
    long_text whose = {0};
    if (users == 1)
        text_append(&whose, "rank %d", rank_in(page, owner));
    else
        text_append(&whose, "%d ranks", users);
    if (users > 0)
        draw_text(page, x + DEVICE_WIDTH - 8, y + 16, "end", 12, whose.text);
}

static const json_t *node_of(const picture *page, const json_t *device) {
    size_t index;
    const json_t *node;
    json_array_foreach(json_object_get(page->machine, "numa_nodes"), index, node) {
        if (number_at(node, "number") == number_or(device, "numa_node", -1) &&
            number_or(node, "package", -1) == number_or(device, "package", -1))
            return node;
    }
    return NULL;
}

static int draw_devices(const picture *page, int x, int y, int package, const json_t *node) {
    int count = 0;
    for (int i = 0; i < device_count(page->machine); i++) {
        const json_t *device = device_at(page->machine, i);
        if (number_or(device, "package", -1) != package || node_of(page, device) != node)
            continue;
        draw_device(page, x + count % 2 * (DEVICE_WIDTH + GAP), y + count / 2 * (DEVICE_HEIGHT + 6), device);
        count++;
    }
    return y + (count + 1) / 2 * (DEVICE_HEIGHT + 6);
}

/* Package -1 holds whatever belongs to no single package, and is left out if it is empty. */
static int draw_package(picture *page, int x, int top, int package) {
    int start = top + LINE_HEIGHT + GAP, y = start;
    size_t index;
    const json_t *node;
    json_array_foreach(json_object_get(page->machine, "numa_nodes"), index, node) {
        if (number_or(node, "package", -1) != package)
            continue;
        long_text heading = {0};
        text_append(&heading, "NUMA node %d: %s, %s%s", (int)number_at(node, "number"),
                    format_size(number_at(node, "memory_bytes")).text,
                    number_at(node, "cores") ? "CPUs " : "no CPUs", text_at(node, "cpu_list"));
        draw_text(page, x + GAP, y + 13, "", 70, heading.text);
        y = draw_cores(page, x + GAP, y + LINE_HEIGHT, package, node);
        y = draw_devices(page, x + GAP, y, package, node) + 4;
    }
    y = draw_cores(page, x + GAP, y, package, NULL);
    y = draw_devices(page, x + GAP, y, package, NULL);
    if (package < 0 && y == start)
        return top - GAP;
    long_text title = {0};
    text_append(&title, package < 0 ? "The whole host" : "Package %d", package);
    draw_text(page, x + GAP, top + LINE_HEIGHT, "bold", 40, title.text);
    draw_box(page, x, top, BOX_WIDTH, y + 2 - top, "none", "#666");
    return y + 2;
}

static int draw_packages(picture *page, int y) {
    int count = (int)json_array_size(json_object_get(page->machine, "packages")), bottom = y;
    for (int i = 0; i <= count; i++) {
        if (i > 0 && i % 2 == 0)
            y = bottom + GAP;
        int end = draw_package(page, MARGIN + i % 2 * (BOX_WIDTH + MARGIN), y, i < count ? i : -1);
        bottom = (int)olk_max_i64(bottom, end);
    }
    return bottom;
}

static const char *colour_of_link(const json_t *link) {
    for (const link_style *style = link_styles; style < link_styles + LINK_STYLES; style++)
        if (strcmp(style->kind, text_at(link, "kind")) == 0)
            return style->colour;
    return "#f2f2f2";
}

static int draw_matrix(picture *page, int top) {
    int count = device_count(page->machine), left = MARGIN + CELL_WIDTH + 4;
    for (int row = 0; row < count; row++) {
        int y = top + (row + 1) * CELL_HEIGHT;
        device_label label = label_of(page->machine, text_at(device_at(page->machine, row), "pci"));
        draw_text(page, left + row * CELL_WIDTH + CELL_WIDTH / 2, top + 16, "small bold middle", 8,
                  label.text);
        draw_text(page, left - 6, y + 16, "small bold end", 8, label.text);
        for (int column = 0; column < count; column++) {
            const json_t *link = link_between(page->machine, row, column);
            int x = left + column * CELL_WIDTH;
            draw_box(page, x, y, CELL_WIDTH, CELL_HEIGHT, colour_of_link(link), "#fff");
            draw_text(page, x + CELL_WIDTH / 2, y + 16, "small middle", 8,
                      link ? text_at(link, "link") : "X");
        }
    }
    int right = left + count * CELL_WIDTH + MARGIN;
    page->width = (int)olk_max_i64(page->width, right);
    return top + (count + 1) * CELL_HEIGHT;
}

static int draw_legend(const picture *page, int y) {
    for (const link_style *style = link_styles; style < link_styles + LINK_STYLES; style++) {
        if (!has_link_of_kind(page->machine, style->kind))
            continue;
        draw_box(page, MARGIN, y, CELL_WIDTH, LINE_HEIGHT, style->colour, "#fff");
        draw_text(page, MARGIN + CELL_WIDTH / 2, y + 14, "small middle", 8, style->name);
        draw_text(page, MARGIN + CELL_WIDTH + GAP, y + 14, "", 80, style->meaning);
        y += LINE_HEIGHT + 2;
    }
    if (caveat_of(page->machine)) {
        y += LINE_HEIGHT;
        draw_text(page, MARGIN, y - 4, "", 150, caveat_of(page->machine));
    }
    return y;
}

static void find_owners(picture *page) {
    memset(page->drawn, 0, sizeof page->drawn);
    for (int cpu = 0; cpu < OLK_MAX_CPUS; cpu++)
        page->owner[cpu] = NOBODY;
    size_t index;
    const json_t *affinity;
    json_array_foreach(page->affinities, index, affinity) {
        for (size_t i = 0; i < json_array_size(json_object_get(affinity, "cpus")); i++)
            page->owner[cpu_at(affinity, i)] =
                page->owner[cpu_at(affinity, i)] == NOBODY ? (int)index : SEVERAL;
    }
}

static int draw_kind(picture *page, int y, const json_t *kind) {
    page->machine = json_object_get(json_array_get(kind, 0), "machine");
    page->affinities = json_object_get(json_array_get(kind, 0), "affinities");
    find_owners(page);
    long_text title = title_of(kind);
    text_append(&title, ": %s", text_at(page->machine, "processor"));
    draw_text(page, MARGIN, y + 16, "title bold", 100, title.text);
    draw_text(page, MARGIN, y + 38, "", 150, summary_of(page->machine).text);
    y = draw_packages(page, y + 52) + LINE_HEIGHT;
    draw_text(page, MARGIN, y, "", 150,
              json_array_size(page->affinities)
                  ? "A square is a core, with the number of its rank, or + if several share it."
                  : "A square is a core.");
    if (device_count(page->machine) > 1)
        y = draw_legend(page, draw_matrix(page, y + GAP) + GAP);
    return y + MARGIN;
}

#define STYLE "<style>.title{font-size:17px}.small{font-size:11px}.bold{font-weight:bold}"

typedef struct drawing {
    int width, height;
    const char *body;
} drawing;

static olk_status write_drawing(FILE *file, void *context, olk_error *error) {
    const drawing *image = context;
    (void)error;
    fprintf(file,
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" viewBox=\"0 0 %d %d\" "
            "font-family=\"Helvetica, Arial, sans-serif\" font-size=\"13\" fill=\"#1a1a1a\">\n" STYLE
            ".middle{text-anchor:middle}.end{text-anchor:end}</style>\n"
            "<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n%s</svg>\n",
            image->width, image->height, image->width, image->height, image->body);
    return OLK_OK;
}

/* All SVG files begin alike, so one of Oarlock's is recognised by its style sheet. */
static bool is_our_drawing(const char *name) {
    char start[512] = "";
    FILE *file = fopen(name, "re");
    if (!file)
        return false;
    bool ours = fread(start, 1, sizeof start - 1, file) == 0 ? feof(file) : strstr(start, STYLE) != NULL;
    fclose(file);
    return ours;
}

static olk_status save(const char *name, drawing image, olk_error *error) {
    bool is_stream =
        olk_paths_are_same_file(name, "/dev/stdout") || (access(name, F_OK) == 0 && !is_regular_file(name));
    if (!is_stream && is_regular_file(name) && !is_our_drawing(name))
        return refuse_to_replace(name, "a drawing", error);
    if (!is_stream)
        return olk_file_replace(name, NULL, write_drawing, &image, error);
    FILE *file = fopen(name, "ae");
    if (!file)
        return olk_error_from_errno(error, "create", name);
    write_drawing(file, &image, error);
    bool failed = ferror(file);
    return fclose(file) != 0 || failed ? olk_error_from_errno(error, "write", name) : OLK_OK;
}

olk_status svg_write(const json_t *kinds, const char *name, olk_error *error) {
    char *body = NULL;
    size_t size = 0;
    picture page = {.out = open_memstream(&body, &size), .width = PAGE_WIDTH};
    int y = MARGIN;
    for (size_t i = 0; page.out && i < json_array_size(kinds); i++)
        y = draw_kind(&page, y, json_array_get(kinds, i));
    olk_status status;
    if (page.out && fclose(page.out) == 0)
        status = save(name, (drawing){.width = page.width, .height = y, .body = body}, error);
    else
        status = olk_error_set(error, OLK_ERROR_OUT_OF_MEMORY, "the host has no memory left to draw");
    free(body);
    return status;
}
