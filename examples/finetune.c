/* Fine-tunes a Hugging Face model for three epochs, with a callback that prints the loss and the perplexity:
 *
 *     mpirun -np 4 build/bin/finetune SmolLM2-135M train.jsonl val.jsonl out
 *
 * If it is interrupted, run it again to resume. The result is out/model, and `oarlock report out` draws
 * the run. */
#include <math.h>
#include <stdio.h>

#include <oarlock.h>

static void on_event(const olk_event *event, void *context) {
    (void)context;
    if (event->kind == OLK_EVENT_MESSAGE) {
        char text[8192];
        olk_escape_text(event->text, text, sizeof text); /* A message may quote the data. */
        puts(text);
    } else if (event->kind == OLK_EVENT_STEP && event->rank == 0) {
        printf("step %lld of %lld: loss %.4f\n", (long long)event->step, (long long)event->steps,
               event->loss);
    } else if (event->kind == OLK_EVENT_VALIDATION && event->rank == 0) {
        printf("perplexity %.2f\n", exp(event->loss));
    }
}

int main(int argc, char **argv) {
    if (argc != 5) {
        fputs("usage: finetune MODEL TRAIN_DATA VAL_DATA OUT\n", stderr);
        return 2;
    }
    olk_trainer_setup setup = OLK_TRAINER_SETUP_INIT;
    setup.owns_process = true; /* Ctrl-C and SIGTERM save a checkpoint first. */
    olk_trainer *trainer = olk_trainer_create(&setup, NULL);
    olk_trainer_set(trainer, "model", argv[1]);
    olk_trainer_set(trainer, "data", argv[2]);
    olk_trainer_set(trainer, "val_data", argv[3]);
    olk_trainer_set(trainer, "out", argv[4]);
    olk_trainer_set_number(trainer, "epochs", 3);
    olk_trainer_set_number(trainer, "lr", 1e-4);
    olk_trainer_set_callback(trainer, on_event, NULL);

    olk_status status = olk_trainer_train(trainer); /* A failure has come as a message too. */
    olk_trainer_destroy(trainer);
    return status == OLK_OK ? 0 : 1;
}
