"""What the sweep passes for an argument, by its type and name. Each value is C, and fixtures.h has what it calls."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from headers import Item, is_sized


@dataclass(frozen=True)
class Value:
    verdict: str  # see sweep.h
    code: str
    change: str = ""  # to a member of a struct, as ".size = 0"


def values(valid=(), doubtful=(), bad=(), foreign=()):
    verdicts = {"VALID": valid, "DOUBTFUL": doubtful, "BAD": bad, "FOREIGN": foreign}
    return [Value(verdict, code) for verdict, codes in verdicts.items() for code in codes]


NULL = [Value("ABSENT", "NULL")]
HUGE = "INT64_C(1) << 40"
TENSORS = NULL + values(
    valid=[f"cube({dtype}, {dims})" for dtype in ("OLK_F32", "OLK_I32") for dims in (2, 1, 4)]
    + ["shaped(OLK_F32, OLK_SHAPE(1))", "loss()"],
    doubtful=[f"cube(OLK_{dtype}, 2)" for dtype in ("BF16", "F16", "F64", "I8", "U8", "I64")]
    + [f"cube(OLK_F32, {dims})" for dims in (0, 3, "OLK_MAX_DIMS")]
    + [
        f"shaped(OLK_{dtype}, OLK_SHAPE({sizes}))"
        for dtype in ("F32", "I32")
        for sizes in ("3, 5", "0", "0, 2", "2, 0", f"0, {HUGE}", f"{HUGE}, 0", f"0, 2, {HUGE}, 2", "2, 2, 2, 0")
    ]
    + ["transposed()", "sharded()", "partial()", "local()", "far_ids()"],
    bad=["failed_tensor()", "released_tensor()", "tensor_of_ended_job()"],
    foreign=["other_jobs_tensor()"],
)
SHAPES = values(
    valid=["OLK_SHAPE(2, 2)", "OLK_SHAPE(2)"],
    doubtful=["(olk_shape){0}", "OLK_SHAPE(3, 5)", "OLK_SHAPE(0)", "OLK_SHAPE(-1, 0)", f"OLK_SHAPE(0, {HUGE}, {HUGE})"],
    bad=["(olk_shape){.dims = -1}", "(olk_shape){.dims = OLK_MAX_DIMS + 1}", "(olk_shape){.dims = INT_MAX}"]
    + ["OLK_SHAPE(-2, -2)", "OLK_SHAPE(INT64_MIN)", "OLK_SHAPE(INT64_MAX)", f"OLK_SHAPE({HUGE}, {HUGE})"],
)
PATHS = NULL + values(
    valid=[
        'text("new.npy")',
        "empty_folder()",
        "text_file()",
        "weights_file()",
        "model_folder()",
        "tokenizer_file()",
        "topology_file()",
        "saved_model()",
    ],
    doubtful=['text("")', 'text("no/such/folder")', 'text("\\xff")', "empty_file()", "long_text()"],
)
TEXTS = NULL + values(['text("weight")', 'text("new")', 'text("user")'], ['text("")', 'text("\\xff")', "long_text()"])

TOPOLOGY = "own_olk_topology(olk_topology_open(topology_file(), NULL))"


def lent(code):
    changes = [
        "data = NULL",
        "device_type = 1000",
        "ndim = -1",
        "ndim = INT_MAX",
        "code = 200",
        "bits = 0",
        "lanes = 0",
    ]
    changes += ["shape = NULL", "shape[0] = -1", "shape[0] = INT64_MAX", "strides = filled(0x7f)"]
    return values([code]) + [Value("BAD", code, f"->dl_tensor.{change}") for change in changes]


# The address of a tensor that the function replaces.
REPLACED = NULL + [replace(value, code=f"pair({value.code}, NULL)") for value in TENSORS if value.code != "NULL"]

# Opaque types, and others that have to be made by hand. The functions that free one are found by their names.
POINTERS = {
    "olk_job": values(["the_job()"], ["other_job()"]),
    "olk_model": values(["built_model()", "unbuilt_model()"], foreign=["other_jobs_model()"]),
    "olk_parameter": values(["parameter_of(built_model())", "parameter_of(unbuilt_model())"])
    + values(foreign=["parameter_of(other_jobs_model())"]),
    "olk_block": values(["running_block()"]),
    "olk_launch_function": values(["ignore_launch"]),
    "olk_file_writer": values(["write_nothing"]),
    "olk_block_function": values(["empty_block"]),
    "olk_optimizer": values(["optimizer_of(built_model())"], foreign=["optimizer_of(other_jobs_model())"]),
    "olk_checkpoint": values(["checkpoint_of(built_model())", "checkpoint_of(olk_lm_model(language_model()))"]),
    "olk_checkpoint_writer": values(["checkpoint_writer()"]),
    "olk_safetensors": values(["safetensors()"]),
    "olk_safetensors_writer": values(["safetensors_writer(false)", "safetensors_writer(true)"]),
    "olk_tokenizer": values(["tokenizer()"]),
    "olk_encoder": values(["encoder()"]),
    "olk_chat": values(["chat()"]),
    "olk_dataset": values(["dataset()"]),
    "olk_lm_source": values(["lm_source()"]),
    "olk_lm": values(["language_model()"]),
    "olk_lm_output": values(["running_output()"]),
    "olk_lm_head_function": values(["cross_entropy_head"]),
    "olk_lm_head_setup_function": values(["add_head_parameter"]),
    "olk_lm_sequence": values(["sequence(2)"], ["sequence(0)"]),
    "olk_tensor_file": values(["own_olk_tensor_file(olk_tensor_file_open(weights_file(), NULL))"]),
    "olk_topology": values([TOPOLOGY]),
    "olk_seating": values([f"own_olk_seating(olk_seating_create({TOPOLOGY}, NULL, NULL))"]),
    "olk_plan": values(["plan()"]),
    "olk_trainer": values(["trainer()"]),
    "olk_trainer_callback": values(["ignore_event"]),
    "olk_health": values(["own_olk_health(olk_health_inspect(the_job(), NULL))"]),
    "struct DLManagedTensorVersioned": lent("lent()"),
    "struct DLManagedTensor": lent("lent_legacy()"),
    "olk_custom_call": values(["custom_call()"]),
    "olk_custom_function": values(["zeroing_kernel"]),
    "olk_error": values(["error_record()"]),
    "olk_ids": values(["empty_ids()"]),
}

# Structs whose initialiser alone is not valid.
STRUCTS = {
    "olk_job_options": "job_options()",
    "olk_batch": "batch()",
    "olk_checkpoint_contents": "contents_of(built_model())",
    "olk_dataset_options": "dataset_options()",
    "olk_chat_options": "chat_options()",
    "olk_chat_message": '(olk_chat_message){.role = "user", .content = "ahoy"}',
    "olk_named_tensor": '(olk_named_tensor){"named", cube(OLK_F32, 2)}',
    "olk_schedule": "(olk_schedule){sizeof(olk_schedule), .peak_rate = 1, .warmup_steps = 1, .steps = 4}",
    "olk_error": '(olk_error){.kind = OLK_ERROR_USER, .message = "raised"}',
    "olk_plan_options": "plan_options()",
    "olk_custom_op": "custom_op()",
    "olk_model_source": "model_source()",
    "olk_batch_source": "batch_source()",
    "olk_sharding": "OLK_CUT(0)",
}

# By "function.argument" or "struct.member", where the type and name would mislead.
SPECIAL = {
    "olk_hardware_named.name": values(["olk_hardware_names()[0]"]) + TEXTS,
    "olk_lm_check_export.folder": values(["exported_model()"]) + PATHS,
    "olk_hardware_read.path": values(["gpu_file()"]) + PATHS,
    "olk_job_destroy.job": NULL + values(["spare_job()"]),
    "olk_job_create_on_family.family": NULL + values(["OLK_MPI_FAMILY"], bad=['""', "long_text()"]),
    "olk_job_create_on_family.comm": NULL + values(["world()"], bad=["no_communicator()"]),
    "olk_job_create_on_fortran.comm": values(["MPI_Comm_c2f(*world())"], bad=["MPI_Comm_c2f(MPI_COMM_NULL)"]),
    "olk_job_create_on_fortran.options": values(["NULL"]),  # jobs are slow to make, and it only passes these on
    "olk_lm_source_compare_weights.source": NULL + values(["exported_source()"], bad=["lm_source()"]),
    "olk_lm_read.batch": NULL + values(["*token_batch()"], ["batch()"]),
    "olk_trainer_set.name": values(['text("trace")', 'text("lr")', 'text("data")', 'text("device")']) + TEXTS,
    "olk_trainer_set_number.name": values(['text("lr")', 'text("steps")', 'text("max_time")']) + TEXTS,
    "olk_trainer_export.trainer": NULL + values(["exporter()"], bad=["trainer()"]),
    "olk_trainer_tokenize.trainer": NULL + values(["tokenizing_trainer()"], bad=["trainer()"]),
    "olk_rope_in_place.query": REPLACED,
    "olk_rope_in_place.key": REPLACED,
    # The sweep takes a fatal, internal or back end's error for a fault, so these are not asked to make one.
    "olk_custom_cuda_status.cuda_error": values(["0"]),
    "olk_error_set.kind": values(["OLK_OK"], ["OLK_ERROR_USER", "-1", "1000"]),
    "olk_error.kind": values(doubtful=["OLK_OK", "-1", "1000"]),
    "olk_error.fatal": values(["0"]),
    "olk_error_set.format": NULL + values(['"no arguments"']),
}

# Values that are bad for most arguments of their type and name, but that these may take.
ACCEPTED = {
    "olk_release.tensor": ["NULL", "failed_tensor()"],
    "olk_shard_range.size": ["INT64_MAX", "INT64_C(1) << 62"],
}

# These return the error that they are given, or need another rank.
ALWAYS_FAIL = {"olk_raise", "olk_trainer_raise", "olk_send", "olk_receive"}

LENGTH = re.compile(r"(\w+_)?(count|size|bytes|rows)")


def pointee_of(kind):
    return kind.removeprefix("const ").removesuffix("*").strip()


def integers(kind, name, has_buffer):
    """No library can tell that a buffer is shorter than its caller says, unless no buffer could be so long."""
    is_length = LENGTH.fullmatch(name)
    if kind in ("unsigned", "uint32_t", "uint64_t", "size_t"):
        return values(["256", "2"] if kind == "size_t" else ["0"], ["0", "1", f"({kind})-1"])
    if kind == "int64_t" and is_length:
        possible = [] if has_buffer else [HUGE]
        return values(["2", "4", "1"], ["0", "3", *possible], ["-1", "INT64_MIN", "INT64_MAX", "INT64_C(1) << 62"])
    if kind == "int64_t":
        return values(["1", "0", "2"], ["-1", "7", "INT64_C(1) << 32", "INT64_C(1) << 62", "INT64_MAX"], ["INT64_MIN"])
    if is_length:
        return values(["2", "1"], ["0", *([] if has_buffer else ["7", "INT_MAX"])], ["-1", "INT_MIN"])
    return values(["0", "1"], ["-1", "2", "7", "-7"], ["INT_MIN", "INT_MAX"])


class Catalogue:
    def __init__(self, items: list[Item]):
        self.types = {item.name: item for item in items if item.kind in ("struct", "enum")}
        self.macros = {item.name for item in items if item.kind == "macro"}

    def of(self, owner: Item, part: Item) -> list[Value]:
        """The values for one of a function's arguments or a struct's members; none for an unknown type."""
        if special := SPECIAL.get(f"{owner.name.removesuffix('_at')}.{part.name}"):
            return special
        if part.type.endswith("*"):
            return self.pointers(part.type, part.name)
        if part.type in ("int", "int32_t", "int64_t", "unsigned", "uint32_t", "uint64_t", "size_t"):
            return integers(part.type, part.name, any(map(self.is_buffer, owner.parts)))
        if part.type in ("float", "double"):
            return values(["0.5"], ["0", "-1", "1e300", "INFINITY", "-INFINITY", "NAN"])
        if part.type == "bool":
            return values(["false", "true"])
        if part.type == "olk_shape":
            return SHAPES
        known = self.types.get(part.type)
        if known and known.kind == "enum":
            return values([enumerator.name for enumerator in known.parts], bad=["-1", "1000"])
        return self.structs(known, is_input=True) if known else []

    def struct_behind(self, kind):
        """The struct that this type points to, if its values are made from its members."""
        struct = self.types.get(pointee_of(kind)) if kind.endswith("*") else None
        return struct if kind.startswith("const ") or pointee_of(kind) not in POINTERS else None

    def is_buffer(self, part):
        struct = self.struct_behind(part.type)
        is_one_thing = pointee_of(part.type) in (*POINTERS, "olk_tensor") or struct and is_sized(struct)
        return part.type.endswith("*") and not is_one_thing or part.type.startswith("olk_field")

    def pointers(self, kind, name):
        is_input, pointee = kind.startswith("const "), pointee_of(kind)
        if pointee.endswith("*const"):
            elements = self.pointers(kind.removesuffix("const *").strip(), name)
            first = next((value.code for value in elements if value.verdict == "VALID"), "NULL")
            pairs = [
                replace(value, code=f"pair({value.code}, {value.code if value.verdict == 'VALID' else first})")
                for value in elements
            ]
            return NULL + pairs
        if name == "strides":
            return values(["NULL"], ["filled(0)", "filled(0xff)"], ["filled(0x7f)", "filled(0x80)"])
        if name == "stream":
            return values(["a_stream()"])  # CUDA's own calls do not survive a stream that is none
        if pointee == "olk_tensor":
            return TENSORS
        if kind == "const char *":
            return PATHS if re.search("path|folder|given|cache|file", name) else TEXTS
        if struct := self.struct_behind(kind):
            return NULL + self.structs(struct, is_input)
        if pointee in POINTERS:
            return NULL + POINTERS[pointee]
        if re.fullmatch(r"void|char|float|double|bool|u?int\w*|size_t|olk_tensor \*", pointee):
            return NULL + values(["filled(0)"], ["filled(0xff)", "filled(0x7f)"] if is_input else [])
        return []

    def structs(self, struct, is_input):
        """A valid one, and then each with one member changed."""
        initialiser = f"{struct.name.upper()}_INIT"
        fallback = f"({struct.name}){initialiser if initialiser in self.macros else '{0}'}"
        valid = STRUCTS.get(struct.name, fallback)
        changes = self.member_changes(struct) if is_input else []
        if is_sized(struct):
            whole = f"sizeof({struct.name})"
            larger = [f"{whole} + 8", "SIZE_MAX"]
            older = [f"offsetof({struct.name}, {member.name})" for member in struct.parts[2:]]
            sizes = values(doubtful=older, bad=["0", "sizeof(size_t)"])
            sizes += values(bad=larger) if is_input else values(doubtful=larger)
            changes += [(size.verdict, f".size = {size.code}") for size in sizes]
        return [Value("VALID", valid)] + [Value(verdict, valid, change) for verdict, change in changes]

    def member_changes(self, struct):
        """Whether a member matters depends on the others, so none of its values is known to be refused."""
        changes = []
        for member in struct.parts[is_sized(struct) :]:
            element = replace(member, type=member.type.split("[")[0])
            path = f".{member.name}" + "[0]" * member.type.count("[")
            nested = self.types.get(element.type)
            if nested and nested.kind == "struct" and element.type != "olk_shape":
                changes += [(verdict, path + change) for verdict, change in self.member_changes(nested)]
            elif "(*)" in member.type or self.struct_behind(member.type):
                changes.append(("DOUBTFUL", f"{path} = NULL"))
            else:
                changes += [("DOUBTFUL", f"{path} = {value.code}") for value in self.of(struct, element)]
        return changes
