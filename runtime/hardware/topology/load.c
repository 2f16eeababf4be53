/* Has hwloc load this host or an XML file. hwloc says only that a file is invalid, so the cause is worked out
 * here. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/core/arithmetic.h"
#include "runtime/core/error.h"
#include "runtime/hardware/topology/reading.h"

/* A host of 8,192 CPUs takes under 10 MiB. */
#define MAX_FILE_BYTES ((size_t)32 << 20)
#define HOW_TO_EXPORT "`lstopo --of xml FILE.xml` writes one"

/* Returns the text, which the caller frees, or NULL. The file may be a pipe. */
static char *read_text(const char *path, size_t *size, olk_error *error) {
    FILE *file = fopen(path, "rbe");
    if (!file) {
        olk_error_from_errno(error, "open", path);
        return NULL;
    }
    char *text = malloc(MAX_FILE_BYTES + 1);
    *size = text ? fread(text, 1, MAX_FILE_BYTES + 1, file) : 0;
    olk_status status = OLK_OK;
    if (!text)
        status = olk_error_no_host_memory(error);
    else if (ferror(file))
        status = olk_error_from_errno(error, "read", path);
    else if (*size > MAX_FILE_BYTES)
        status = olk_error_set(error, OLK_ERROR_PARSE,
                               "%.800s is over 32 MiB, which no topology is; " HOW_TO_EXPORT, path);
    else
        text[*size] = '\0';
    fclose(file);
    if (status == OLK_OK)
        return text;
    free(text);
    return NULL;
}

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Returns the reason why the text is clearly not a complete topology, or NULL if it may be one. */
static const char *objection_to(const char *text, size_t size) {
    if (text[strspn(text, " \t\r\n")] == '\0' && strlen(text) == size)
        return "is empty; " HOW_TO_EXPORT;
    if (starts_with(text, "\x1f\x8b"))
        return "is compressed with gzip; unpack it first";
    if (starts_with(text, "\xff\xfe") || starts_with(text, "\xfe\xff"))
        return "is in UTF-16; convert it with `iconv -f UTF-16 -t UTF-8`";
    if (strstr(text, "<topologydiff"))
        return "is the difference between two topologies; apply it with hwloc-patch";
    if (strstr(text, "<topology"))
        return strstr(text, "</topology>") ? NULL : "is truncated: it has no </topology>";
    if (strstr(text, "<system"))
        return "is NCCL's topology, not hwloc's; " HOW_TO_EXPORT;
    return "is not a topology in hwloc's XML; " HOW_TO_EXPORT;
}

static void explain_refusal(const char *path, const char *text, olk_error *error) {
    static const char opening[] = "<topology version=\"";
    const char *tag = strstr(text, opening);
    long format = tag ? strtol(tag + strlen(opening), NULL, 10) : 1;
    unsigned ours = hwloc_get_api_version() >> 16;
    if (format > ours)
        olk_error_set(
            error, OLK_ERROR_UNSUPPORTED,
            "%.800s is in version %ld of hwloc's XML, which the hwloc %u here cannot read; export it "
            "again with `lstopo --of xml --export-xml-flags v2 FILE.xml`",
            path, format, ours);
    else
        olk_error_set(error, OLK_ERROR_PARSE,
                      "%.800s is damaged: hwloc cannot load it, and says why with HWLOC_XML_VERBOSE=1", path);
}

/* CPUs outside this process's cpuset are loaded too, since each of a host's ranks may have its own cpuset. */
static hwloc_topology_t load(const char *xml) {
    hwloc_topology_t tree;
    if (hwloc_topology_init(&tree) != 0)
        return NULL;
    /* These components would start CUDA or connect to displays, even for a job on cpu. A build of hwloc need
     * not have them. */
    static const char *const unwanted[] = {"cuda", "nvml", "opencl", "gl"};
    for (int i = 0; !xml && i < COUNT_OF(unwanted); i++)
        hwloc_topology_set_components(tree, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, unwanted[i]);
    if ((!xml || hwloc_topology_set_xmlbuffer(tree, xml, (int)strlen(xml) + 1) == 0) &&
        hwloc_topology_set_flags(tree, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED) == 0 &&
        hwloc_topology_set_io_types_filter(tree, HWLOC_TYPE_FILTER_KEEP_IMPORTANT) == 0 &&
        hwloc_topology_load(tree) == 0)
        return tree;
    int cause = errno;
    hwloc_topology_destroy(tree);
    errno = cause;
    return NULL;
}

static hwloc_topology_t load_file(const char *path, olk_error *error) {
    size_t size;
    char *text = read_text(path, &size, error);
    if (!text)
        return NULL;
    /* A byte order mark, blank lines or a login's banner may come first. */
    const char *objection = objection_to(text, size), *declaration = strstr(text, "<?xml");
    hwloc_topology_t tree = objection ? NULL : load(declaration ? declaration : text);
    if (objection)
        olk_error_set(error, OLK_ERROR_PARSE, "%.800s %s", path, objection);
    else if (!tree)
        explain_refusal(path, text, error);
    free(text);
    return tree;
}

hwloc_topology_t olk_hwloc_load(const char *path, olk_error *error) {
    if (path)
        return load_file(path, error);
    hwloc_topology_t tree = load(NULL);
    if (!tree)
        olk_error_set(error, OLK_ERROR_BACKEND, "hwloc cannot describe this host: %s", strerror(errno));
    return tree;
}
