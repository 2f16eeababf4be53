/* The arguments of the sweep's calls. Each is made when asked for, and lasts until fixtures_end. */
#ifndef OLK_TESTS_API_FIXTURES_H
#define OLK_TESTS_API_FIXTURES_H

#include "oarlock/mpi.h"
#include "ops/interop/dlpack.h"
#include "tests/support/support.h"

/* One call lies between these. Ending checks that the jobs recover, and empties the working directory. */
void fixtures_begin(bool in_scope);
void fixtures_end(void);
/* Forgets everything, after a crash; and destroys the jobs, at the end. */
void fixtures_abandon(void);
void fixtures_close(void);

/* Has fixtures_end free an object, unless that is NULL, and returns it; and takes that back. */
void *own(void *object, void (*free_object)(void *));
void disown(const void *object);

olk_job_options job_options(void);
olk_job *the_job(void);
olk_job *other_job(void); /* on meta */
olk_job *spare_job(void); /* for a call to destroy */
const MPI_Comm *world(void);
const MPI_Comm *no_communicator(void);
const olk_error *jobs_error(void);
olk_error *error_record(void);

void *filled(int byte); /* with room on both sides */
void *pair(const void *first, const void *second);
const char *text(const char *words);
const char *long_text(void);

olk_tensor *shaped(olk_dtype dtype, olk_shape shape); /* zeros, which take a gradient if they can */
olk_tensor *cube(olk_dtype dtype, int dims);          /* every size is 2 */
olk_tensor *transposed(void);
olk_tensor *sharded(void);
olk_tensor *partial(void);
olk_tensor *local(void);
olk_tensor *far_ids(void);
olk_tensor *loss(void);
olk_tensor *failed_tensor(void);
olk_tensor *released_tensor(void);
olk_tensor *tensor_of_ended_job(void);
olk_tensor *other_jobs_tensor(void);

/* lent.c */

struct DLManagedTensorVersioned *lent(void);
struct DLManagedTensor *lent_legacy(void);
void *own_DLManagedTensorVersioned(void *managed);
void *own_DLManagedTensor(void *managed);

/* objects.c */

void objects_forget(void);

const char *empty_folder(void);
const char *empty_file(void);
const char *text_file(void);
const char *weights_file(void);
const char *model_folder(void);
const char *tokenizer_file(void);
const char *topology_file(void);
const char *gpu_file(void);
const char *saved_model(void);
const char *exported_model(void);

olk_model *unbuilt_model(void);
olk_model *built_model(void);
olk_model *other_jobs_model(void);
olk_parameter *parameter_of(olk_model *model);
olk_optimizer *optimizer_of(olk_model *model);
olk_batch batch(void);
void ignore_launch(const olk_launch_info *launch, void *context);
olk_status write_nothing(FILE *stream, void *context, olk_error *error);
void empty_block(olk_block *block, void *context);
/* Calls `body` from the last block of built_model(). */
void run_in_block(void (*body)(void));
olk_block *running_block(void);

olk_lm_head_function cross_entropy_head;
olk_lm_head_setup_function add_head_parameter;
const olk_batch *token_batch(void);
/* Calls `body` from the head of a language model. */
void run_in_head(void (*body)(void));
olk_lm_output *running_output(void);

olk_plan_options plan_options(void);
olk_plan *plan(void);

olk_trainer *trainer(void);  /* ready for one step on cpu, in an output folder of its own */
olk_trainer *exporter(void); /* ready to export such a run */
olk_trainer *tokenizing_trainer(void);
olk_model_source model_source(void);
olk_batch_source batch_source(void);
olk_trainer_callback ignore_event;

olk_status zeroing_kernel(olk_custom_call *call);
olk_custom_op custom_op(void);
olk_custom_call *custom_call(void);
void *a_stream(void); /* NULL on cpu */

olk_checkpoint_contents contents_of(olk_model *model);
olk_checkpoint *checkpoint_of(olk_model *model);
olk_checkpoint_writer *checkpoint_writer(void);
olk_safetensors *safetensors(void);
olk_safetensors_writer *safetensors_writer(bool written);

olk_tokenizer *tokenizer(void);
olk_encoder *encoder(void);
olk_ids *empty_ids(void);
olk_chat_options chat_options(void);
olk_chat *chat(void);
olk_dataset_options dataset_options(void);
olk_dataset *dataset(void);
olk_lm_source *lm_source(void);
olk_lm_source *exported_source(void);
olk_lm *language_model(void);
olk_lm_sequence *sequence(int tokens);

#endif
