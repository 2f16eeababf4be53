/* The table of public functions that make_sweep.py writes from the headers, and sweep.c runs. */
#ifndef OLK_TESTS_API_SWEEP_H
#define OLK_TESTS_API_SWEEP_H

#include <limits.h>
#include <math.h>

#include "tests/api/fixtures.h"

#define MAX_ARGUMENTS 12

typedef enum verdict {
    VALID,    /* suits some functions: one mix of such values must succeed */
    DOUBTFUL, /* may be taken or refused */
    BAD       /* must be refused, by a function that has a way to say so */
} verdict;

typedef enum outcome {
    SUCCEEDED,
    FAILED,
    FAILED_TENSOR,
    AS_THE_JOB, /* the job's status tells */
    UNTOLD      /* a query that has no way to fail */
} outcome;

typedef struct value {
    const char *text;
    verdict verdict;
} value;

typedef struct argument {
    const char *name, *type;
    const value *values;
    int count;
} argument;

typedef struct function {
    const char *name;
    outcome (*call)(const int *choices); /* each is an index into an argument's values */
    int count;
    argument arguments[MAX_ARGUMENTS];
    bool always_fails;
    const char *obstacle; /* why there is no `call` */
} function;

extern const function functions[];
extern const int function_count;

/* For the calls: the first comes between making the arguments and using them. */
void about_to_call(void);
outcome tensor_outcome(olk_tensor *result);

#endif
