/* Sorts findings by outcome, and prints them with the verdict. */
#include "tools/cli/topo/check_verdict.h"

#include "tools/cli/common/console.h"
#include "util/json.h"
#include "util/values.h"

static const char *const list_names[] = {[OLK_HEALTH_NOT_CHECKED] = "not_checked",
                                         [OLK_HEALTH_SKIPPED] = "skipped",
                                         [OLK_HEALTH_PASSED] = "passed",
                                         [OLK_HEALTH_FAULT] = "faults"};

static json_t *list_of(const findings *found, olk_health_outcome outcome) {
    return json_object_get(found->object, list_names[outcome]);
}

static int64_t count_of(const findings *found, olk_health_outcome outcome) {
    return (int64_t)json_array_size(list_of(found, outcome));
}

findings findings_begin(void) {
    json_t *object =
        json_pack("{sn s[] s[] s[] s[]}", "verdict", "faults", "not_checked", "skipped", "passed");
    return (findings){object, object == NULL};
}

void findings_add(findings *found, olk_health_outcome outcome, const char *host, const char *check,
                  const char *subject, const char *detail) {
    json_t *finding =
        json_pack("{so ss so so}", "host", json_from_bytes(host), "check", check, "subject",
                  json_from_bytes(subject[0] ? subject : NULL), "detail", json_from_bytes(detail));
    found->lacked_memory |= json_array_append_new(list_of(found, outcome), finding) != 0;
}

exit_status findings_conclude(findings *found) {
    const char *verdict = "healthy";
    exit_status status = STATUS_DONE;
    if (count_of(found, OLK_HEALTH_FAULT) > 0) {
        verdict = "faulty";
        status = STATUS_JOB_FAILED;
    } else if (count_of(found, OLK_HEALTH_NOT_CHECKED) > 0 || count_of(found, OLK_HEALTH_PASSED) == 0) {
        verdict = "incomplete";
        status = STATUS_NO_VERDICT;
    }
    found->lacked_memory |= json_object_set_new(found->object, "verdict", json_string(verdict)) != 0;
    return status;
}

static const char *text_of(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

typedef enum detail_level {
    CHECK_ONLY,
    IN_FULL
} detail_level;

/* Returns what a finding's line says after its hosts. Findings that say the same share one line. */
static long_text describe(const json_t *finding, detail_level level) {
    long_text line = {""};
    const char *subject = text_of(finding, "subject");
    text_append(&line, "%s", text_of(finding, "check"));
    if (level == IN_FULL)
        text_append(&line, "%s%s: %s", subject ? " " : "", subject ? subject : "",
                    text_of(finding, "detail"));
    return line;
}

/* Returns an object that groups the findings by their description, or NULL if memory has run out. */
static json_t *fold(json_t *list, detail_level level) {
    json_t *folded = json_object(), *finding;
    size_t index;
    json_array_foreach(list, index, finding) {
        long_text line = describe(finding, level);
        if (!json_object_get(folded, line.text))
            json_object_set_new_nocheck(folded, line.text, json_array());
        json_array_append(json_object_get(folded, line.text), finding);
    }
    return folded;
}

static void print_finding(const char *label, const json_t *finding, int64_t other_hosts) {
    long_text where = {""};
    const char *host = text_of(finding, "host");
    text_append(&where, "%s", host ? host : "");
    if (other_hosts > 0)
        text_append(&where, " and %s", format_counted(other_hosts, "other host").text);
    console_result("%-12s %s%s%s", label, where.text, host ? ", " : "", describe(finding, IN_FULL).text);
}

static void print_folded(const char *label, json_t *list) {
    json_t *folded = fold(list, IN_FULL), *alike;
    const char *line;
    json_object_foreach(folded, line, alike) {
        print_finding(label, json_array_get(alike, 0), (int64_t)json_array_size(alike) - 1);
    }
    json_decref(folded);
}

static void print_passed(json_t *list) {
    json_t *folded = fold(list, CHECK_ONLY), *alike;
    long_text counts = {""};
    const char *check;
    json_object_foreach(folded, check, alike) {
        text_append(&counts, "%s%s (%zu)", counts.text[0] ? ", " : "", check, json_array_size(alike));
    }
    console_result("%-12s %s", "passed", counts.text[0] ? counts.text : "nothing");
    json_decref(folded);
}

void findings_print(const findings *found) {
    console_result("%s", "");
    print_passed(list_of(found, OLK_HEALTH_PASSED));
    print_folded("skipped", list_of(found, OLK_HEALTH_SKIPPED));
    print_folded("not checked", list_of(found, OLK_HEALTH_NOT_CHECKED));
    size_t index;
    json_t *fault;
    json_array_foreach(list_of(found, OLK_HEALTH_FAULT), index, fault) {
        print_finding("FAULT", fault, 0);
    }
    console_result("%-12s %s: %s, %s not checked, %s skipped", "verdict", text_of(found->object, "verdict"),
                   format_counted(count_of(found, OLK_HEALTH_FAULT), "fault").text,
                   format_count(count_of(found, OLK_HEALTH_NOT_CHECKED)).text,
                   format_count(count_of(found, OLK_HEALTH_SKIPPED)).text);
}
