/* The `oarlock` command: starts the ranks and hands over to a subcommand. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "oarlock.h"
#include "tools/cli/command.h"
#include "tools/cli/common/console.h"

static const struct {
    const char *name, *purpose;
    exit_status (*run)(world place, int count, const char **words);
} subcommands[] = {
    {"train", "train or fine-tune a language model", train_command},
    {"plan", "predict the memory and speed of each parallel layout", plan_command},
    {"eval", "measure a model's loss and perplexity", eval_command},
    {"generate", "generate text from a prompt or a chat message", generate_command},
    {"tokenize", "write a text file's token ids to a .npy file", tokenize_command},
    {"verify", "check that a parallel layout matches one rank", verify_command},
    {"export", "make a Hugging Face folder from a checkpoint", export_command},
    {"report", "write a web page of a run's loss, MFU and events", report_command},
    {"topo", "show and check the hardware and the ranks' affinity", topo_command},
    {"bench", "time the kernels or the collectives", bench_command},
};

static void print_help(void) {
    console_result("Usage: [mpirun -np RANKS] oarlock COMMAND [OPTION...]\n\nCommands:");
    for (int i = 0; i < COUNT_OF(subcommands); i++)
        console_result("  %-10s%s", subcommands[i].name, subcommands[i].purpose);
    console_result("\n'oarlock COMMAND --help' lists a command's options, and 'oarlock --version' gives the "
                   "version.");
}

static exit_status dispatch(world place, int count, const char **words) {
    if (count < 1) {
        console_note("oarlock: no command was given; 'oarlock --help' lists them");
        return STATUS_BAD_INPUT;
    }
    for (int i = 0; i < COUNT_OF(subcommands); i++)
        if (strcmp(words[0], subcommands[i].name) == 0)
            return subcommands[i].run(place, count, words);

    if (strcmp(words[0], "--help") == 0 || strcmp(words[0], "-h") == 0) {
        print_help();
    } else if (strcmp(words[0], "--version") == 0) {
        console_result("oarlock %s", olk_version());
    } else {
        console_note("oarlock: '%s' is not a command; 'oarlock --help' lists them", words[0]);
        return STATUS_BAD_INPUT;
    }
    return STATUS_DONE;
}

/* A run that stopped early keeps its status, on which the script that continues it depends. */
static exit_status with_output_checked(exit_status status) {
    if (status == STATUS_JOB_FAILED || console_results_written() || status == STATUS_STOPPED_EARLY)
        return status;
    return STATUS_JOB_FAILED;
}

/* Over TCP, MPI has a socket for each peer, and in an export rank 0's peers may be all ranks. */
static void allow_many_open_files(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

/* MPI starts before the options are parsed, and its start has a limit too. The parser refuses a bad value. */
static void heed_timeout(int count, const char **words) {
    static const char joined[] = "--timeout=";
    for (int i = 1; i < count; i++) {
        if (strncmp(words[i], joined, strlen(joined)) == 0)
            olk_world_set_timeout(strtod(words[i] + strlen(joined), NULL));
        else if (strcmp(words[i - 1], "--timeout") == 0)
            olk_world_set_timeout(strtod(words[i], NULL));
    }
}

int main(int argc, const char **argv) {
    world place = {0};
    olk_error error;
    console_reserve_streams();
    /* A write beyond the limit on file sizes then fails like any other. */
    signal(SIGXFSZ, SIG_IGN);
    allow_many_open_files();
    heed_timeout(argc, argv);
    olk_status started = olk_world_start(&place.rank, &place.ranks, &error);
    console_start(place.rank == 0);
    if (started == OLK_OK) {
        exit_status status = with_output_checked(dispatch(place, argc - 1, argv + 1));
        olk_world_end(status);
        return status;
    }

    console_note("oarlock: %s", error.message);
    /* These tasks cannot meet, and a launcher may kill them all when one exits: let the first one speak. */
    if (place.rank != 0)
        sleep(1);
    return started == OLK_ERROR_ARGUMENT ? STATUS_BAD_INPUT : STATUS_JOB_FAILED;
}
