"""The first stage: the main job, and a few steps of each kind of model against the CPU."""

from functools import partial

from .bundle import Bundle, largest_difference, require_close
from .stage import Attempt, Check, Failed

MAIN_JOB = "--model mlp --num-epochs 3 --validate"  # What scripts/run does.
LEAST_ACCURACY = 0.83
# Rounding sends two long runs along different paths, which end this near to each other.
ACCURACY_SPREAD = 0.01

# Five steps take each plan through its first run, the recording of its graphs, and their replay.
FEW_STEPS = "--steps 5 --batch-size 9"
# The flags, and the relative tolerance on the losses. Batch norm amplifies rounding.
MODELS = {
    "mlp": ("--model mlp --learning-rate 0.01", 1e-5),
    "dropout": ("--model lasagne_mlp --opt nesterov --learning-rate 0.01", 1e-5),
    "max-pooling": ("--model lenet --opt adam --learning-rate 0.001", 1e-5),
    "average-pooling": ("--model cnn_3_layers --learning-rate 0.01 --no-shuffle", 1e-5),
    "batch-norm": ("--model resnet18 --learning-rate 0.0001", 1e-4),
    "rnn": ("--model rnn --learning-rate 0.01 --clip-norm 0.1", 1e-5),
    "lstm": ("--model lstm --learning-rate 0.01 --slices 2", 1e-5),
    "embedding": ("--model seq_lstm --learning-rate 0.01", 1e-5),
    "experts": ("--model moe --experts 4 --top-k 2 --aux-weight 0.1 --learning-rate 0.01", 1e-5),
    "pipeline": ("--model deep_mlp --learning-rate 0.01 --slices 3", 1e-5),
}


def doctor(bundle: Bundle, attempt: Attempt) -> None:
    attempt.write(bundle.doctor)
    if "no problems found" not in bundle.doctor:
        raise Failed("doctor has found a problem")


def main_job(bundle: Bundle, attempt: Attempt) -> None:
    report = bundle.train(attempt, MAIN_JOB, "--device", "cuda")
    keys = ("workers", "accuracy", "samples_per_s", "startup_s")
    attempt.note(**{key: report[key] for key in keys})
    on_cpu = bundle.train(attempt, MAIN_JOB, "--device", "cpu", "--workers", 2)["accuracy"]
    attempt.note(cpu_accuracy=on_cpu)
    if not report["accuracy"] >= max(LEAST_ACCURACY, on_cpu - ACCURACY_SPREAD):
        raise Failed(f"the accuracy is {report['accuracy']}, and on the CPU {on_cpu}")


def few_steps(bundle: Bundle, kind: str, attempt: Attempt) -> None:
    flags, tolerance = MODELS[kind]

    def losses(device: str, workers: int, **changes: str) -> list[float]:
        stages = workers if kind == "pipeline" else 1
        return list(bundle.train(attempt, f"{flags} {FEW_STEPS}", "--device", device,
                                 "--workers", workers, "--stages", stages, **changes)["losses"])

    expected = losses("cpu", 1)
    teams: dict[str, tuple[int, dict[str, str]]] = {
        "one worker": (1, {}), "two workers on one GPU": (2, bundle.first_gpu_only())}
    if len(bundle.gpus) > 1:
        teams["two workers on two GPUs"] = (2, {})
    differences: dict[str, float] = {}
    for team, (workers, changes) in teams.items():
        differences[team] = largest_difference(losses("cuda", workers, **changes), expected)
        attempt.note(tolerance=tolerance, loss_differences=dict(differences))
    require_close(differences, tolerance, "the CPU's")


def checks(bundle: Bundle) -> list[Check]:
    return [Check("doctor", partial(doctor, bundle), alone=True),
            Check("main-job", partial(main_job, bundle), alone=True),
            *(Check(kind, partial(few_steps, bundle, kind)) for kind in MODELS)]
